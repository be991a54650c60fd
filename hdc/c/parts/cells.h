/* Cells: a sequence number and two copies. Its lowest bit picks the copy that counts. */

static size_t cell_words(size_t size) { return (1 + 2 * size + 7) / 8 * 8; }
static size_t command_words(size_t ranks) { return COMMAND_HEAD + ranks + 1; }
static size_t pending_words(size_t ranks) { return PENDING_HEAD + ranks + (ranks + 7) / 8; }
static uint64_t *cell_copy(uint64_t *cell, size_t size, uint64_t sequence) { return cell + 1 + (sequence & 1) * size; }

static inline void load_words(uint64_t *from, size_t size, void *value)
{
	for (size_t i = 0; i < size; i++) {
		uint64_t word = LOAD(from[i]);

		memcpy((char *)value + 8 * i, &word, 8);
	}
}

static inline bool cell_read(uint64_t *cell, size_t size, void *value)
{
	uint64_t sequence = LOAD(cell[0]);

	load_words(cell_copy(cell, size, sequence), size, value);
	return LOAD(cell[0]) == sequence;
}

static void cell_write(uint64_t *cell, size_t size, const void *value)
{
	uint64_t sequence = cell[0] + 1, *copy = cell_copy(cell, size, sequence), word;

	for (size_t i = 0; i < size; i++) {
		memcpy(&word, (const char *)value + 8 * i, 8);
		STORE(copy[i], word);
	}
	STORE(cell[0], sequence);
}
