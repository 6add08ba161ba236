from pathlib import Path
from typing import Annotated

import typer

from highbeam.errors import HighbeamError


def import_(
    source: Annotated[
        Path,
        typer.Argument(
            help="A Hugging Face model's name or folder, a RETURNN config, a checkpoint such as net-model/network.080, "
            "a .pt2 file, or file.py:function that returns a PyTorch module and an example of its arguments."
        ),
    ],
    directory: Annotated[Path, typer.Argument(help="The model directory to make.")],
    config: Annotated[
        Path | None, typer.Option(help="The checkpoint's config. Default: the only *.config in or above its folder.")
    ] = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            help="The config's checkpoint (default: the one it loads, or its last), or the module's state dict."
        ),
    ] = None,
    vocabulary: Annotated[Path | None, typer.Option(help="The target labels. Default: the config's.")] = None,
    front_end: Annotated[Path | None, typer.Option(help="PyTorch: feature settings, or a source vocabulary.")] = None,
    blank_label: Annotated[int | None, typer.Option(help="PyTorch: which output is CTC's blank.")] = None,
    axes: Annotated[
        list[str] | None, typer.Option(metavar="INPUT=BFT", help="PyTorch: an input's axes. Default: batch, time, ...")
    ] = None,
    lengths: Annotated[
        list[str] | None, typer.Option(metavar="INPUT=OTHER", help="PyTorch: an input that holds another's lengths.")
    ] = None,
    language: Annotated[str | None, typer.Option(help="Whisper: a code such as de. Default: detect it.")] = None,
    task: Annotated[
        str | None, typer.Option(help="Whisper: transcribe or translate. T5: one such as translation_en_to_de.")
    ] = None,
    chunk: Annotated[float | None, typer.Option(help="Whisper: seconds to hear at once, for fine-tuning.")] = None,
) -> None:
    """Turn another toolkit's model into a model directory."""
    from highbeam.importers import import_model

    import_model(
        source,
        directory,
        config=config,
        checkpoint=checkpoint,
        vocabulary=vocabulary,
        front_end=front_end,
        blank_label=blank_label,
        axes=_pairs(axes),
        lengths=_pairs(lengths),
        language=language,
        task=task,
        chunk=chunk,
    )
    typer.echo(f"Made {directory}.")


def _pairs(settings: list[str] | None) -> dict[str, str]:
    for setting in (setting for setting in settings or () if "=" not in setting):
        raise HighbeamError(f"Expected an input's name, '=' and a value, but found {setting!r}.")
    return dict(setting.split("=", 1) for setting in settings or ())
