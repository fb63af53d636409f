"""Each subcommand's flags. This imports nothing heavy, so that help is quick."""

import os
import types
from typing import Any

from absl import flags

Flags = types.SimpleNamespace  # Every flag's value, with defaults for other commands'.

# Each flag's help, by the type of its value.
_SOURCES = {
  "data": "A table (- for standard input), NumPy or .h5ad file, images or TFDS set.",
  "unlabeled": "Rows like --data that mix known and unknown classes.",
  "unknown": "Rows like --data that are known to be of no class.",
  "add": "Named groups from discover, to train but not calibrate on.",
  "held_out": "Labelled rows to calibrate on, so that all of --data trains.",
  "baseline": "Earlier rows to compare with, in place of the promise.",
}
_TEXTS = {
  "model": "The model file.",
  "against": "An older model file, to show what got better and worse.",
  "normal": "The class that raises no alarm, to count false alarms and blame channels.",
  "output": "The file to write.",
  "maps": "A folder in which to write each photo, marked red where it is odd.",
  "output_dir": "The folder for the pictures.",
  "label": "The label column: a name, or a position from 0 (-1 is last).",
  "one_class": "The name of the only class, for rows or pictures with no labels.",
  "text": "A column of free text, to use beside the other features.",
  "images": "A column of pictures' paths, which start at the table's folder.",
  "names": "A file with the column names of a table that has no header.",
  "probabilities": "The prefix of columns with another model's class probabilities.",
  "groups": "A column that marks related rows, such as one patient's or one site's.",
  "time": "A log's column of times, which events are reported with.",
  "events": "A CSV file for the stretches of a log that stay unknown.",
  "calibration": "overall, or per_class to keep that rate within each class.",
  "unknown_label": "What to call unknowns: by default unknown, or -1.",
  "recipe": "default, theory or published.",
  "sampler": "Of auxiliary rows. Use image_no_rotation for images with no upright.",
  "encoder": "For images auto, dinov2-small, tiny, small, paper_mnist, resnet18 or "
  "vgg; for text minilm, minilm-multilingual or a folder; for windows, signals.",
  "encoder_weights": "A local folder with a pretrained encoder's files.",
  "work_dir": "A folder for checkpoints, from which an encoder's training resumes.",
  "report": "Write a self-contained HTML report to this file.",
  "delimiter": "The separator of a text table, or the word tab or space.",
  "decimal": "The decimal mark of a text table: . or ,",
  "encoding": "Of a text table: any Python codec, such as cp1252.",
  "sheet": "The sheet of a workbook; by default the first.",
  "split": "The part of an image set or .npz file: train to fit, else test.",
  "data_dir": "Where TFDS keeps its data sets.",
}
_LISTS = {
  "id": "Columns that are no features, and that predict copies to its output.",
  "ignore": "Columns that are neither features nor ids.",
  "categorical": "Columns whose numbers are categories.",
  "numeric": "Columns to keep as numbers, though they look like ids or times.",
  "withhold": "Classes to leave out and treat as unknown, to estimate recall.",
  "scoring": "The terms of the unknown score, such as confidence.",
}
_NUMBERS = {
  "known_rejection": "The share of known rows that may be rejected: by default 0.05, "
  "or the model's.",
  "false_discovery": "Bound the share of rejected rows that are known, in place of "
  "--known_rejection.",
  "encoder_epochs": "Passes that tune a text encoder; for images, closed-set ones.",
  "epochs": "Passes in the open-set stage.",
}
_INTEGERS = {
  "window": "Read the table as a log, and judge each row by so many rows up to it.",
  "image_size": "The side to scale images to, when training from scratch.",
  "seed": "The source of all randomness.",
  "skip_rows": "Lines to ignore at the top of a text table.",
}
_SWITCHES = {
  "independent": "Vouch that the rows are independent: look for no related ones.",
  "keep_rows": "Keep exact training rows, with their ids and texts, in the model.",
  "embeddings": "Start the graph after the encoder, so that it takes embeddings.",
  "explain": "Add each row's nearest example and odd columns.",
  "sets": "Add each row's candidates: the classes that cannot be ruled out.",
  "json": "Print one JSON object.",
  "header": "Whether a text table's first row names the columns.",
  "traceback": "On an error, also print where it arose.",
}
_TYPES = (
  (flags.DEFINE_multi_string, _SOURCES),
  (flags.DEFINE_string, _TEXTS),
  (flags.DEFINE_multi_string, _LISTS),
  (flags.DEFINE_float, _NUMBERS),
  (flags.DEFINE_integer, _INTEGERS),
  (flags.DEFINE_bool, _SWITCHES),
)
_DEFAULTS = {"output_dir": "aosr-demo", "seed": 0, "skip_rows": 0, "encoding": "utf-8"}
_ONCE = {"label", "text", "images", "groups", "output", "report", "against", "normal"}
_READING = "images names delimiter decimal header skip_rows encoding sheet split"
_READING += " data_dir"
_RESEARCH = "recipe sampler scoring epochs encoder_epochs image_size work_dir"
_HEADINGS = {_READING: "Reading files", _RESEARCH: "For research"}

# Each command's summary and required flags, and then its others under each heading.
COMMANDS: dict[str, tuple[str, ...]] = {
  "demo": (
    "Train on six digit classes, test on all ten, and draw pictures.",
    "",
    "output_dir",
  ),
  "fit": (
    "Train a model on labelled rows or images of known classes.",
    "data model",
    "label one_class id ignore groups known_rejection withhold window time encoder",
    "text categorical numeric unknown_label held_out add unlabeled unknown "
    "probabilities calibration independent keep_rows encoder_weights seed",
    _READING,
    _RESEARCH,
  ),
  "predict": (
    "Write a class or unknown for each row, as CSV or into an .h5ad file.",
    "model data",
    "output id explain sets maps events report normal groups time probabilities "
    "known_rejection false_discovery",
    _READING,
  ),
  "discover": (
    "Group the rejected rows into candidate classes, to name and add.",
    "model data",
    "output report id probabilities known_rejection",
    _READING,
  ),
  "monitor": (
    "Test whether rows are odder than chance allows; exit with status 3 if so.",
    "model data",
    "baseline json probabilities known_rejection",
    _READING,
  ),
  "evaluate": (
    "Measure a model on labelled rows; labels it has not seen count as unknown.",
    "model data",
    "label groups time normal against report json probabilities known_rejection",
    _READING,
  ),
  "calibrate": (
    "Reset a model's threshold on fresh rows of known classes, without training.",
    "model data output",
    "label groups time probabilities known_rejection calibration",
    _READING,
  ),
  "inspect": ("Describe a saved model.", "model", "json"),
  "embed": (
    "Write a pretrained encoder's embeddings of images or texts to an .npz file.",
    "data output",
    "label id text encoder encoder_weights",
    _READING,
  ),
  "export": (
    "Write a model as one ONNX file, from raw columns to the calibrated decision.",
    "model output",
    "known_rejection embeddings",
  ),
}
_FLAGS = {name: (define, helps[name]) for define, helps in _TYPES for name in helps}


def _sections(command: str) -> list[list[str]]:
  """Returns a command's flags under each heading."""
  _, required, everyday, *others = COMMANDS[command]
  return [names.split() for names in (f"{required} {everyday} traceback", *others)]


def usage(command: str) -> str:
  """Returns the help of a command, or for any other word that of the whole program."""
  if command not in COMMANDS:
    lines = [f"  {name:<10} {summary}" for name, (summary, *_) in COMMANDS.items()]
    head = "Open-set learning: a classifier that can also answer unknown."
    return "\n".join([head, "", "usage: aosr COMMAND [--flag=value ...]", "", *lines])
  summary, required, *_ = COMMANDS[command]
  shown = " ".join(f"--{name}=..." for name in required.split())
  lines = [summary, "", f"usage: aosr {command} {shown}"]
  for place, names in enumerate(_sections(command)):
    heading = _HEADINGS.get(" ".join(names), "Further flags" if place else "Flags")
    lines += ["", f"{heading}:", *(f"  --{n:<16} {_FLAGS[n][1]}" for n in names)]
  return "\n".join(lines)


def _plain(name: str, value: Any) -> Any:
  """Returns a flag's value, or its default. One that may be repeated is a list."""
  if name in _LISTS:
    return [item for items in value or () for item in flags.ListParser().parse(items)]
  if name in _SOURCES:
    return list(filter(None, value or ()))
  return _DEFAULTS.get(name) if value is None else value


def parse(command: str, arguments: list[str]) -> Flags:
  """Returns the command's flags. Raises `flags.Error` on a mistake."""
  if command not in COMMANDS:
    raise flags.Error(f"{command!r} is not one of {', '.join(COMMANDS)}.")
  values, required = flags.FlagValues(), COMMANDS[command][1].split()
  for name in sum(_sections(command), []):
    define, text = _FLAGS[name]
    define(name, None, text, flag_values=values)
  try:
    if extra := values([command, *arguments])[1:]:
      raise ValueError(f"Unexpected argument {extra[0]!r}; write flags as --name=value")
    given = values.flag_values_dict()
    found = {name: _plain(name, given.get(name)) for name in _FLAGS}
    if missing := [f"--{name}" for name in required if not found[name]]:
      raise ValueError(f"aosr {command} needs {' and '.join(missing)}")
    if again := [name for name in _ONCE & set(values) if values[name].present > 1]:
      raise ValueError(f"--{min(again)} can be given only once")
    if (
      command == "predict"
      and found["normal"]
      and not (found["events"] or found["report"])
    ):
      raise ValueError("--normal would be ignored without --events or --report")
    if found["label"] and found["one_class"]:
      raise ValueError("Give --label or --one_class, not both")
  except (flags.Error, ValueError) as error:
    said = str(error).rstrip(".")
    raise flags.Error(f"{said}. See aosr {command} --help.") from error
  return Flags(**found)


def files(command: str, given: Flags) -> tuple[list[str], list[str]]:
  """Returns the files that a command writes, and the paths that it reads."""
  written, read = (
    [given.output, given.report, given.events],
    [given.names, given.against],
  )
  (written if command == "fit" else read).append(given.model)
  read += [path for name in _SOURCES for path in getattr(given, name)]
  if command == "discover" and os.path.isdir(given.output or ""):  # For pictures.
    written[0] = os.path.join(given.output, "file")
  return list(filter(None, written)), list(filter(None, read))
