"""The peers' side of the benchmarks. These scripts import no roadjax library."""
