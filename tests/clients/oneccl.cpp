/* oneCCL's collectives at sizes from one word to 4 MiB, with every result checked. Hydra starts the
 * ranks, which meet through a file in the current directory, so that no MPI library sends anything. */
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <oneapi/ccl.hpp>
#include <thread>
#include <vector>

using Words = std::vector<int64_t>;

static const int rank = atoi(getenv("PMI_RANK")), ranks = atoi(getenv("PMI_SIZE"));

static int64_t word(int64_t owner, size_t index)
{
	return (owner << 40) + index * 31;
}

static int64_t sum(size_t index)
{
	int64_t total = 0;
	for (int owner = 0; owner < ranks; owner++)
		total += word(owner, index);
	return total;
}

/* Checks the first count words, and spoils them for the next operation. */
template <typename Wanted> static void check(const char *what, Words &got, size_t count, Wanted wanted)
{
	for (size_t i = 0; i < count; i++) {
		if (got[i] != wanted(i)) {
			fprintf(stderr, "rank %d: word %zu of %zu is wrong in %s\n", rank, i, count, what);
			exit(1);
		}
		got[i] = -1;
	}
}

static ccl::shared_ptr_class<ccl::kvs> meet()
{
	ccl::kvs::address_type address;
	if (rank == 0) {
		auto store = ccl::create_main_kvs();
		address = store->get_address();
		std::ofstream("address.new").write(address.data(), address.size());
		rename("address.new", "address");
		return store;
	}
	while (!std::ifstream("address").read(address.data(), address.size()))
		std::this_thread::sleep_for(std::chrono::milliseconds(10));
	return ccl::create_kvs(address);
}

static void collectives(const ccl::communicator &comm, size_t count)
{
	size_t all = count * ranks;
	Words mine(all), got(all, -1);
	for (size_t i = 0; i < all; i++)
		mine[i] = word(rank, i);

	ccl::allreduce(mine.data(), got.data(), count, ccl::reduction::sum, comm).wait();
	check("allreduce", got, count, sum);
	ccl::reduce(mine.data(), got.data(), count, ccl::reduction::sum, 0, comm).wait();
	check("reduce", got, rank == 0 ? count : 0, sum);
	ccl::reduce_scatter(mine.data(), got.data(), count, ccl::reduction::sum, comm).wait();
	check("reduce_scatter", got, count, [&](size_t i) { return sum(rank * count + i); });
	ccl::allgatherv(mine.data(), count, got.data(), std::vector<size_t>(ranks, count), comm).wait();
	check("allgatherv", got, all, [&](size_t i) { return word(i / count, i % count); });
	ccl::alltoall(mine.data(), got.data(), count, comm).wait();
	check("alltoall", got, all, [&](size_t i) { return word(i / count, rank * count + i % count); });
	ccl::broadcast(mine.data(), count, ranks - 1, comm).wait();
	check("broadcast", mine, count, [](size_t i) { return word(ranks - 1, i); });
}

int main()
{
	ccl::init();
	auto comm = ccl::create_communicator(ranks, rank, meet());
	for (size_t count : { 1, 7, 1000, 40000, 1 << 19 })
		collectives(comm, count);
	ccl::barrier(comm).wait();
	printf("verified on rank %d\n", rank);
}
