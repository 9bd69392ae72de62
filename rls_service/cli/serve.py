"""The commands that run a server and look after its files: serve, keygen and rerun."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from .display import print_json, start_log
from .options import read_settings

if TYPE_CHECKING:
    from rls_service.server import Config

ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
State = Annotated[Path | None, Option(metavar="DIR", help="Where state is kept: the user's state folder.")]
Bind = Annotated[str | None, Option(metavar="ENDPOINT", help="Where requests arrive: tcp://127.0.0.1:5750.")]
MetricsAddress = Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics here.")]
Insecure = Annotated[bool, Option("--insecure", help="Admit other machines without keys.")]
Discard = Annotated[
    list[str] | None, Option(metavar="NAME", help="Drop this stored estimator and what it has learned.")
]


def serve(
    config: ConfigFile = None,
    bind: Bind = None,
    publish: Annotated[
        str | None, Option(metavar="ENDPOINT", help="Where estimates go out: the next port.")
    ] = None,
    state: State = None,
    durability: Annotated[
        str | None, Option(metavar="LEVEL", help="What acknowledged changes survive: crash, power or none.")
    ] = None,
    record: Annotated[Path | None, Option(metavar="DIR", help="Record all input in this folder.")] = None,
    metrics: MetricsAddress = None,
    busy_poll: Annotated[bool, Option("--busy-poll", help="Spend a core on a shorter round trip.")] = False,
    insecure: Insecure = False,
    discard: Discard = None,
    shards: Annotated[
        int | None, Option(metavar="N", help="Spread the estimators over this many processes.")
    ] = None,
) -> None:
    """Serve estimators until Ctrl-C or SIGTERM."""
    from rls_service import server

    settings = settings_from(
        config, insecure, bind=bind, publish=publish, state=state, durability=durability, record=record,
        metrics=metrics, busy_poll=busy_poll,
    )  # fmt: skip
    if shards is None:
        server.serve(settings, discard or ())
    else:
        from rls_service.cluster.local import serve_shards

        serve_shards(settings, shards, discard or ())


def settings_from(config: Path | None, insecure: bool, **given: Any) -> "Config":
    """A file's settings under the options that were given. It also starts the log."""
    from msgspec.structs import replace

    from rls_service import server

    start_log()
    if given.get("durability") not in (None, "crash", "power", "none"):
        raise ValueError(f"--durability must be crash, power or none, not {given['durability']!r}")
    settings = server.load_config(config) if config else server.Config()
    given["security"] = insecure and replace(settings.security, insecure=True)
    return replace(settings, **{key: value for key, value in given.items() if value})


def keygen(
    names: Annotated[list[Path], Argument(metavar="NAME...", help="Such as keys/server and keys/plc.")],
) -> None:
    """Make CURVE key pairs: NAME.key to hand out, and NAME.key_secret to keep."""
    from rls_service.protocol import keys

    for name in names:
        print(*keys.generate(name), sep="\n")


def rerun(
    recording: Annotated[Path, Argument(metavar="FILE", help="A file written by serve --record.")],
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Only this estimator.")] = None,
    options: Annotated[
        list[str] | None,
        Option("--set", metavar="OPTION=VALUE", help="Start afresh with this changed, as in forgetting=0.9."),
    ] = None,
) -> None:
    """Run recorded input again, and print each estimate as a line of JSON."""
    from rls_service.server.storage import recording as recordings

    found = False
    for step in recordings.rerun(recording, read_settings(options), name):
        k, theta, status, *_ = step.estimator.brief(False)
        line = {"name": step.name, "k": k, "t": step.t, "theta": theta, "status": status}
        print_json(line | {"innovations" if step.is_block else "innovation": step.innovations})
        found = True
    if not found:
        raise ValueError(f"{recording} holds no samples" + (f" for {name}" if name else ""))
