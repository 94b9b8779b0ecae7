/* Runs generated programs on each pair of providers, and adds up the findings. See ./run. */
#include "coverage.h"
#include "trial.h"
#include "verdict.h"

#include <dlfcn.h>
#include <getopt.h>
#include <inttypes.h>
#include <sys/wait.h>
#include <unistd.h>

/* From this many programs on, every feature must occur, and the C provider must get most right. */
#define FULL_COVERAGE 400
#define LEAST_RIGHT_PERCENT 85
#define MAX_FINDINGS 20000

static uint64_t first_seed = 1, program_count = 1, repeats = 1;
static bool alone;
static char *expected[32]; /* kinds of fault that the run must find */
static size_t expected_count;

static struct totals {
	_Atomic uint64_t next;
	_Atomic unsigned right_on_c, wrong_on_c, extended, excused, inherited, passed, failed;
	_Atomic unsigned finding_count;
	struct finding {
		char kind[32];
		uint64_t seed;
	} findings[MAX_FINDINGS];
} *totals;

static bool has_found(const char *kind)
{
	for (unsigned i = 0; i < totals->finding_count && i < MAX_FINDINGS; i++) {
		if (!strcmp(totals->findings[i].kind, kind))
			return true;
	}
	return false;
}

static bool has_found_all(void)
{
	for (size_t i = 0; i < expected_count; i++) {
		if (!has_found(expected[i]))
			return false;
	}
	return expected_count;
}

/* Ours runs once on each pairing: a single failure counts. */
static bool holds(enum provider a, enum provider b)
{
	struct report report;
	unsigned index;

	if (trial(a, b, &report))
		return true;
	if (expected_count && has_found(report.fault.kind))
		return false;
	switch (verdict_on(a, b, &report)) {
	case EXCUSED:
		totals->excused++;
		if (verbose)
			tell("excused", a, b, &report);
		return true;
	case INHERITED:
		totals->inherited++;
		tell("inherited", a, b, &report);
		return true;
	case FINDING:
		break;
	}
	if ((index = totals->finding_count++) < MAX_FINDINGS) {
		totals->findings[index].seed = board->program.seed;
		strcpy(totals->findings[index].kind, report.fault.kind);
	}
	tell(expected_count ? "found" : "FAIL", a, b, &report);
	return false;
}

static void try_program(uint64_t seed)
{
	const struct program *program = &board->program;
	struct report report;
	bool good;

	generate(&board->program, seed);
	if (!program->extended && !trial(C, C, &report)) {
		totals->wrong_on_c++;
		if (verbose)
			tell("note", C, C, &report);
		return;
	}
	++*(program->extended ? &totals->extended : &totals->right_on_c);
	coverage_add(program);
	good = holds(OURS, OURS);
	for (enum provider other = C; other < PROVIDERS && !alone; other++) {
		if (other == OURS || (other == C && program->extended) || !libraries[other])
			continue;
		if (!program->scripts[1].must_linger)
			good &= holds(OURS, other);
		if (!program->scripts[0].must_linger)
			good &= holds(other, OURS);
	}
	++*(good ? &totals->passed : &totals->failed);
}

static void work(void)
{
	launch_init();
	for (uint64_t n; !has_found_all() && (n = totals->next++) < program_count * repeats;)
		try_program(first_seed + n / repeats);
	_exit(0);
}

static int by_kind(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;

	return strcmp(a->kind, b->kind) ?: (a->seed > b->seed) - (a->seed < b->seed);
}

static void list_findings(void)
{
	size_t count = totals->finding_count < MAX_FINDINGS ? totals->finding_count : MAX_FINDINGS;
	struct finding *findings = totals->findings;

	qsort(findings, count, sizeof *findings, by_kind);
	for (size_t first = 0, end; first < count; first = end) {
		int seeds = 0;

		printf("%-21s seeds", findings[first].kind);
		for (end = first; end < count && !strcmp(findings[end].kind, findings[first].kind); end++) {
			if ((end == first || findings[end].seed != findings[end - 1].seed) && ++seeds <= 8)
				printf(" %" PRIu64, findings[end].seed);
		}
		printf(" (%d in all)\n", seeds);
	}
}

static unsigned check_coverage(void)
{
	unsigned right = totals->right_on_c, portable = right + totals->wrong_on_c, failed = 0;

	if (!right && !totals->extended)
		failed += puts("FAIL no program was compared") >= 0;
	if (program_count < FULL_COVERAGE)
		return failed;
	puts("Programs judged, by what they contain:");
	if (coverage_report())
		failed += puts("FAIL a feature was never judged") >= 0;
	if (right * 100 < portable * LEAST_RIGHT_PERCENT)
		failed += puts("FAIL the C provider got too few programs right") >= 0;
	return failed;
}

static int conclude(double seconds)
{
	unsigned programs = totals->right_on_c + totals->wrong_on_c + totals->extended;
	unsigned passed = totals->passed, failed = totals->failed;

	if (expected_count)
		passed = failed = 0;
	else
		failed += check_coverage();
	printf("%u programs from seed %" PRIu64 " in %u runs, %.0f s, %.1f programs/s\n", programs, first_seed,
	       trial_count(), seconds, programs / seconds);
	printf("%u right on C, %u wrong on C and so not judged, %u beyond C\n", totals->right_on_c, totals->wrong_on_c,
	       totals->extended);
	printf("%u failed runs that the other provider shows against itself, %u more inherited from it\n",
	       totals->excused, totals->inherited);
	list_findings();
	for (size_t i = 0; i < expected_count; i++) {
		if (!has_found(expected[i]))
			printf("FAIL %s was not found\n", expected[i]);
		++*(has_found(expected[i]) ? &passed : &failed);
	}
	printf("%u passed, %u failed\n", passed, failed);
	return failed != 0;
}

static const char *resolve(const char *path)
{
	return realpath(path, NULL) ?: (die("%s: %m", path), NULL);
}

static uint64_t number(const char *text)
{
	char *end;
	uint64_t value = strtoull(text, &end, 10);

	if (*text < '0' || *text > '9' || *end)
		die("%s is not a number", text);
	return value;
}

int main(int argc, char **argv)
{
	int64_t start = now_ms();
	uint64_t jobs = 1;
	bool print = false;
	Dl_info host;
	int status;

	for (int option; (option = getopt(argc, argv, "ae:j:n:o:pr:s:t:v")) != -1;) {
		switch (option) {
		case 'a': alone = true; break;
		case 'e': expected[expected_count++ % COUNT(expected)] = optarg; break;
		case 'j': jobs = number(optarg); break;
		case 'n': program_count = number(optarg); break;
		case 'o': libraries[OURS] = resolve(optarg); break;
		case 'p': print = true; break;
		case 'r': libraries[RELEASE] = resolve(optarg); break;
		case 's': first_seed = number(optarg); break;
		case 't': repeats = number(optarg); break;
		case 'v': verbose = true; break;
		default: return 2;
		}
	}
	if (print) {
		static struct program program;

		for (uint64_t n = 0; n < program_count; n++) {
			generate(&program, first_seed + n);
			describe(stdout, &program);
		}
		return 0;
	}
	if (!libraries[OURS] || expected_count > COUNT(expected) || !dladdr(dlsym(RTLD_NEXT, "fi_version"), &host))
		die("start this through tests/oracle/run");
	libraries[C] = resolve(host.dli_fname);
	totals = map_shared(sizeof *totals);
	trial_init();
	coverage_init();
	make_patterns();
	for (uint64_t i = 0; i < jobs && i < program_count * repeats; i++) {
		pid_t pid = fork();

		if (pid < 0)
			die("fork: %m");
		if (!pid)
			work();
	}
	while (wait(&status) > 0) {
		if (status)
			die("a worker has failed");
	}
	return conclude((now_ms() - start) / 1000.0);
}
