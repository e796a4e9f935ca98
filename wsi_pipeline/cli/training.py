"""The commands that make a lab's own model."""

import json
import time
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

from wsi_pipeline.cli.common import (
    AsJson,
    Config,
    Data,
    Device,
    Minutes,
    Model,
    Mpp,
    Scheduler,
    Workers,
    on_terminal,
    refuse,
    say,
)
from wsi_pipeline.core.urls import refuse_url

app = typer.Typer()
DEFAULT_FALSE_ALARMS = 30


@app.command()
def adapt(
    data: Annotated[list[Path], Argument(help="Review logs, CSVs of slides and diagnoses, or labelled slides.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")] = Path("lab.safetensors"),
    start: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Without it, the model in the package.")
    ] = None,
    results: Annotated[Path, Option(help="The slides' results. Any that lack are screened into it.")] = Path("results"),
    mpp: Mpp = None,
    as_json: AsJson = False,
    device: Device = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    config: Config = None,
) -> None:
    """Fit the ranking to your lab in seconds, from decisions, diagnoses or labels."""
    from wsi_pipeline.api.adapt import adapt as adapt_model

    where: dict[str, Any] = {"device": device, "workers": workers, "scheduler": scheduler, "progress": on_terminal()}
    verdict = adapt_model(data, output, start=start, results=results, mpp=mpp, config=config, **where)
    print(json.dumps(verdict.as_metrics(), indent=1) if as_json else verdict)
    if verdict.outcome in ("better", "unproven"):
        say(f"\nWrote {output}. To rank stored results by it, `run` their slides with --model {output}.")
    else:
        say(f"\nWrote {output}, which gives the answers of {verdict.rival}.")
    raise typer.Exit(1 if verdict.failures else 0)


@app.command()
def threshold(
    slides: Annotated[list[str], Argument(help="Negative slides. With --sensitivity, a CSV of diagnoses or a log.")],
    output: Annotated[Path, Option("--output", "-o", help="The new model file.")],
    false_alarms: Annotated[
        float | None, Option(min=0, help=f"How many to allow on a negative slide. {DEFAULT_FALSE_ALARMS} unless given.")
    ] = None,
    sensitivity: Annotated[float | None, Option(help="The share of abnormal slides to flag, such as 0.95.")] = None,
    results: Annotated[Path, Option(help="Where these slides' results are kept.")] = Path("results"),
    model: Model = None,
    mpp: Mpp = None,
    config: Config = None,
) -> None:
    """Copy a model with its threshold set from your own slides."""
    from wsi_pipeline.api.threshold import aim_threshold, set_threshold

    options: dict[str, Any] = {"config": config, "model": model, "mpp": mpp, "progress": on_terminal()}
    if sensitivity is None:
        allowed = DEFAULT_FALSE_ALARMS if false_alarms is None else false_alarms
        chosen, unknown = set_threshold(slides, output, allowed, results, **options), "sensitivity"
    else:
        refuse("beside --sensitivity", false_alarms=false_alarms)
        for each in slides:
            refuse_url("threshold --sensitivity", each)
        chosen, unknown = aim_threshold(list(map(Path, slides)), output, sensitivity, results, **options), "specificity"
    print(f"{output} has the threshold {chosen:g}. Check its {unknown} on other slides with `evaluate`.")


@app.command()
def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")] = Path("model.safetensors"),
    val: Annotated[Path | None, Option(help="Validation data. Without it, a fifth of the slides.")] = None,
    start: Annotated[
        str | None, Option("--from", metavar="MODEL|imagenet|scratch", help="Without it, the model in the package.")
    ] = None,
    preset: Annotated[str | None, Option(metavar="compact|paper|resnet", help="The kind of network.")] = None,
    mpp: Mpp = None,
    minutes: Minutes = None,
    pseudo_labels: Annotated[bool, Option("--pseudo-labels", help="Also learn from unlabelled slides.")] = False,
    seed: Annotated[int | None, Option(help="Another number gives other random choices.")] = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Teach the detector your own slides. After a kill, the same command resumes."""
    started = time.monotonic()
    from wsi_pipeline.training.command import train as train_model

    card = train_model(
        data,
        output,
        val=val,
        config=config,
        progress=on_terminal(),
        started=started,
        start=start,
        preset=cast(Any, preset),  # the settings check the choices
        mpp=mpp,
        minutes=minutes,
        pseudo_labels=pseudo_labels or None,
        seed=seed,
        device=cast(Any, device),
    )
    if verdict := card.provenance.training.get("verdict"):
        print(f"{verdict}\n")
    print(f"Wrote {output}, with the threshold {card.threshold:g}. Its log is under {output.with_suffix('.training')}.")
    print(f"On slides it has not seen, compare it by: wsi-pipeline evaluate DATA --model {output} --against default")
