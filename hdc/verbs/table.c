#include "table.h"

#include <stdlib.h>

static bool grow(struct table *table)
{
	struct table larger = { .size = table->size ? table->size * 2 : 16, .count = table->count };

	larger.slots = calloc(larger.size, sizeof(*larger.slots));
	if (!larger.slots)
		return false;
	for (size_t i = 0; i < table->size; i++)
		if (table->slots[i].value)
			*table_find(&larger, table->slots[i].key) = table->slots[i];
	free(table->slots);
	*table = larger;
	return true;
}

bool table_put(struct table *table, uint64_t key, void *value)
{
	if (table->count * 2 >= table->size && !grow(table))
		return false;
	struct slot *slot = table_find(table, key);
	if (!slot->value)
		table->count++;
	*slot = (struct slot){ key, value };
	return true;
}

/* table_remove inserts the entries after the freed slot again, because a search stops at the first free slot. */
void table_remove(struct table *table, uint64_t key)
{
	if (!table_get(table, key))
		return;
	size_t mask = table->size - 1, freed = table_find(table, key) - table->slots;
	table->slots[freed].value = NULL;
	table->count--;
	for (size_t at = (freed + 1) & mask; table->slots[at].value; at = (at + 1) & mask) {
		struct slot moved = table->slots[at];
		table->slots[at].value = NULL;
		*table_find(table, moved.key) = moved;
	}
}

void table_clear(struct table *table)
{
	free(table->slots);
	*table = (struct table){ 0 };
}
