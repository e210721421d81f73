"""`make bench`. docs/reference/performance.md has the method and the results."""

import time

import click

from tests.bench import (
    audit,
    bad_receivers,
    creates,
    fairness,
    histories,
    interfaces,
    leases,
    movements,
    operations,
    putaways,
    reads,
    release,
    sales,
    scale,
    shortcuts,
    spreadsheets,
    steadiness,
    targets,
    totals,
    variants,
    wakeups,
    webhooks,
)
from tests.support.stores import Postgres, RedisServer

PARTS = {
    "targets": targets.run_benchmark,
    "creates": creates.run_benchmark,
    "variants": variants.run_benchmark,
    "release": release.run_benchmark,
    "reads": reads.run_benchmark,
    "leases": leases.run_benchmark,
    "shortcuts": shortcuts.run_benchmark,
    "wakeups": wakeups.run_benchmark,
    "putaways": putaways.run_benchmark,
    "movements": movements.run_benchmark,
    "scale": scale.run_benchmark,
    "audit": audit.run_benchmark,
    "histories": histories.run_benchmark,
    "operations": operations.run_benchmark,
    "sales": sales.run_benchmark,
    "spreadsheets": spreadsheets.run_benchmark,
    "totals": totals.run_benchmark,
    "restarts": steadiness.run_restart_benchmark,
    "memory": steadiness.run_memory_benchmark,
    "webhooks": webhooks.run_benchmark,
    "bad-receivers": bad_receivers.run_benchmark,
    "fairness": fairness.run_benchmark,
    "interfaces": interfaces.run_benchmark,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    """Run PARTS (default: all), each on a new PostgreSQL and a new Redis."""
    for part in parts or PARTS:
        start_time = time.monotonic()
        # Servers that are not being measured keep their connections open.
        with Postgres("--max_connections=400") as postgres, RedisServer() as redis_server:
            PARTS[part](postgres, redis_server.url)
        click.echo(f"\n`{part}` took {time.monotonic() - start_time:.0f} s.", err=True)


if __name__ == "__main__":
    main()
