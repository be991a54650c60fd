/* The two locks. Each puts off its holder's cancellation, since Soft-RoCE posts and arms by a cancellable write. */
#include "state.h"

void lock_control(void)
{
	pthread_mutex_lock(&library.lock);
	if (library.lock_depth == 0)
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &library.cancel_state);
	library.lock_depth++;
}

void unlock_control(void)
{
	library.lock_depth--;
	if (library.lock_depth == 0)
		pthread_setcancelstate(library.cancel_state, NULL);
	pthread_mutex_unlock(&library.lock);
}

void lock_data(struct context *context)
{
	pthread_mutex_lock(&context->lock);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &context->cancel_state);
}

void unlock_data(struct context *context)
{
	pthread_setcancelstate(context->cancel_state, NULL);
	pthread_mutex_unlock(&context->lock);
}
