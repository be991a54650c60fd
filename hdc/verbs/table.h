/* A hash table from numbers to pointers. The zero table is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct slot {
	uint64_t key;
	void *value; /* NULL in a free slot */
};

struct table {
	struct slot *slots;
	size_t size, count; /* size is 0 or a power of two */
};

static inline size_t table_start(const struct table *table, uint64_t key)
{
	return (key * 0x9e3779b97f4a7c15u >> 32) & (table->size - 1);
}

static inline struct slot *table_find(const struct table *table, uint64_t key)
{
	size_t at = table_start(table, key);

	while (table->slots[at].value && table->slots[at].key != key)
		at = (at + 1) & (table->size - 1);
	return &table->slots[at];
}

static inline void *table_get(const struct table *table, uint64_t key)
{
	return table->size ? table_find(table, key)->value : NULL;
}

/* table_put adds or replaces an entry. It returns false if memory has run out. */
bool table_put(struct table *table, uint64_t key, void *value);
void table_remove(struct table *table, uint64_t key);
void table_clear(struct table *table);
