/*
 * Seqlock latches. A latch is a sequence number and two copies of a value. The number's lowest bit selects the
 * current copy. The writer fills the spare copy and then increments the number.
 */

static size_t latch_words(size_t size) { return (1 + 2 * size + LINE_WORDS - 1) / LINE_WORDS * LINE_WORDS; }
static size_t command_words(size_t ranks) { return COMMAND_HEAD_WORDS + ranks + 1; }
static size_t pending_words(size_t ranks) { return PENDING_HEAD_WORDS + ranks + (ranks + 7) / 8; }
static uint64_t *latch_copy(uint64_t *latch, size_t size, uint64_t sequence)
{
	return latch + 1 + (sequence & 1) * size;
}

static inline void load_words(uint64_t *from, size_t size, void *value)
{
	for (size_t i = 0; i < size; i++) {
		uint64_t word = LOAD(from[i]);

		memcpy((char *)value + 8 * i, &word, 8);
	}
}

/* Returns false if a write got in the way. */
static inline bool latch_read(uint64_t *latch, size_t size, void *value)
{
	uint64_t sequence = LOAD(latch[0]);

	load_words(latch_copy(latch, size, sequence), size, value);
	return LOAD(latch[0]) == sequence;
}

static void latch_write(uint64_t *latch, size_t size, const void *value)
{
	uint64_t sequence = latch[0] + 1, *copy = latch_copy(latch, size, sequence), word;

	for (size_t i = 0; i < size; i++) {
		memcpy(&word, (const char *)value + 8 * i, 8);
		STORE(copy[i], word);
	}
	STORE(latch[0], sequence);
}
