// SPDX-License-Identifier: MIT
/* kernels [CASE...] checks device code against the host. Without a case, it lists them. */
#include <map>
#include <string>

#include "kernels.cuh"

static std::map<std::string, void (*)()> &cases()
{
	static std::map<std::string, void (*)()> all;

	return all;
}

bool add_case(const char *name, void (*run)())
{
	return cases().emplace(name, run).second;
}

void expect(bool holds, const char *condition, const char *file, int line)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: not so: %s\n", file, line, condition);
	exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
	if (argc == 1)
		for (auto &entry : cases())
			puts(entry.first.c_str());
	for (int i = 1; i < argc; i++) {
		EXPECT(cases().count(argv[i]));
		cases()[argv[i]]();
		printf("%s: ok\n", argv[i]);
	}
	return EXIT_SUCCESS;
}
