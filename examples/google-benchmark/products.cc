// Multiplies small matrices. PRODUCTS in the environment says how many, so that a variant can change the work.
#include <benchmark/benchmark.h>

#include <cstdlib>
#include <vector>

static void products(benchmark::State& state) {
  const char* asked = std::getenv("PRODUCTS");
  const int count = asked ? std::atoi(asked) : 19, n = state.range(0);
  std::vector<float> a(n * n, 0.5f), b(n * n, 0.25f), c(n * n);
  for (auto _ : state) {
    for (int product = 0; product < count; ++product) {
      for (int i = 0; i < n; ++i)
        for (int k = 0; k < n; ++k)
          for (int j = 0; j < n; ++j) c[i * n + j] += a[i * n + k] * b[k * n + j];
      benchmark::DoNotOptimize(c.data());
      benchmark::ClobberMemory();
    }
  }
}
BENCHMARK(products)->Arg(64);
BENCHMARK_MAIN();
