"""Tables, as docs/reference/performance.md shows them."""

import operator
import time
from statistics import median, quantiles

from tabulate import tabulate

from tests.bench.cpu import ROLES

STATISTICS_HEADERS = ("Creates/s", "p50 ms", "p99 ms", *(f"{role} µs" for role in ROLES))


def print_table(title, headers, rows):
    print(f"\n{title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}", flush=True)


def print_targets(title, rows):
    print_table(title, ["Work", "Measured", "Target", "Met"], rows)


def print_rates(title, runs):
    """Print a row for each entry of `runs`, which maps names to `Rounds`."""
    rows = [(name, *format_statistics(rounds)) for name, rounds in runs.items()]
    print_table(title, ["Work", *STATISTICS_HEADERS], rows)


def format_statistics(rounds):
    latency = (f"{rounds.get_median(metric):.2f}" for metric in ("p50_ms", "p99_ms"))
    cpu_times = (f"{rounds.get_cpu_us(role):,.0f}" for role in ROLES)
    return f"{rounds.get_median('rate'):,.0f}", *latency, *cpu_times


def format_samples(samples, template):
    """Format the median of `samples`, and their interquartile range if there are several."""
    if len(samples) == 1:
        return template.format(samples[0])
    low, middle, high = map(template.format, quantiles(samples, method="inclusive"))
    return f"{middle} ({low} to {high})"


def check_ratio(runs, name, baseline, minimum, label=None, template="{:.0%}"):
    ratios = runs[name].get_ratios(runs[baseline])
    return check_minimum(label or f"{name} / {baseline}", ratios, minimum, template)


def check_minimum(label, measured, minimum, template):
    """`measured` is a number, or a list of samples whose median is checked."""
    return _check_limit(label, measured, minimum, template, operator.ge, "or more")


def check_maximum(label, measured, maximum, template):
    return _check_limit(label, measured, maximum, template, operator.le, "or less")


def _check_limit(label, measured, limit, template, is_within, suffix):
    samples = measured if isinstance(measured, list) else [measured]
    verdict = "yes" if is_within(median(samples), limit) else "**no**"
    return label, format_samples(samples, template), f"{template.format(limit)} {suffix}", verdict


def measure_ms(action, *arguments, **options):
    """Return the duration of one request or command, and assert that it succeeded."""
    start_time = time.perf_counter()
    result = action(*arguments, **options)
    elapsed_ms = (time.perf_counter() - start_time) * 1000
    assert getattr(result, "status", 200) in (200, 201), result.text
    assert not getattr(result, "returncode", 0), result.stderr
    return elapsed_ms


def measure_median_ms(action, *arguments, sample_count=21):
    return median(measure_ms(action, *arguments) for _ in range(sample_count))
