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

/* lock_data_briefly is cheaper than lock_data. Its caller must call defer_cancellation before any system call. */
void lock_data_briefly(struct context *context)
{
	pthread_mutex_lock(&context->lock);
	context->defers_cancellation = false;
}

void defer_cancellation(struct context *context)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &context->cancel_state);
	context->defers_cancellation = true;
}

void lock_data(struct context *context)
{
	lock_data_briefly(context);
	defer_cancellation(context);
}

void unlock_data(struct context *context)
{
	if (context->defers_cancellation)
		pthread_setcancelstate(context->cancel_state, NULL);
	pthread_mutex_unlock(&context->lock);
}
