"""Each subcommand's flags. This imports nothing heavy, so that help is quick."""

from typing import Any

from absl import flags


class _Names(flags.Flag):
  """A list with commas, which grows each time that the flag is given."""

  def parse(self, argument: Any) -> None:
    earlier = self.value if self.present else None
    super().parse(argument)
    self.value = [*(earlier or ()), *(self.value or ())]


def _define_names(name: str, default: Any, text: str, flag_values: Any) -> None:
  flag = _Names(flags.ListParser(), flags.CsvListSerializer(","), name, default, text)
  flags.DEFINE_flag(flag, flag_values)


_STRING, _LIST = flags.DEFINE_string, _define_names
_INTEGER, _FLOAT, _BOOL = flags.DEFINE_integer, flags.DEFINE_float, flags.DEFINE_bool
_FLAGS: dict[str, tuple[Any, Any, str]] = {
  "data": (
    _STRING,
    None,
    "A table (- for standard input), NumPy file, images or TFDS name.",
  ),
  "model": (_STRING, None, "The model file."),
  "output": (_STRING, None, "The file to write."),
  "output_dir": (_STRING, "aosr-demo", "The folder for the pictures."),
  "label": (
    _STRING,
    None,
    "The label column: a name, or a position from 0 (-1 is last).",
  ),
  "id": (
    _LIST,
    [],
    "Columns that are no features, and that predict copies to its output.",
  ),
  "ignore": (_LIST, [], "Columns that are neither features nor ids."),
  "text": (_STRING, None, "A column of free text, to use beside the other features."),
  "categorical": (_LIST, [], "Columns whose numbers are categories."),
  "groups": (
    _STRING,
    None,
    "A column whose groups stay on one side of the calibration split.",
  ),
  "unlabeled": (_STRING, None, "Rows like --data that mix known and unknown classes."),
  "add": (_STRING, None, "Named groups from discover, to train but not calibrate on."),
  "baseline": (_STRING, None, "Earlier rows to compare with, in place of the promise."),
  "explain": (_BOOL, False, "Add each row's nearest example and odd columns."),
  "false_discovery": (
    _FLOAT,
    None,
    "Bound the share of rejected rows that are known, in place of --known_rejection.",
  ),
  "withhold": (
    _LIST,
    [],
    "Classes to leave out and treat as unknown, to estimate recall.",
  ),
  "known_rejection": (
    _FLOAT,
    None,
    "The share of known rows that may be rejected: by default 0.05, or the model's.",
  ),
  "calibration": (
    _STRING,
    None,
    "overall, or per_class to keep that rate within each class.",
  ),
  "unknown_label": (_STRING, None, "What to call unknowns: by default unknown, or -1."),
  "recipe": (_STRING, "default", "default, theory or published."),
  "sampler": (_STRING, None, "U. Use image_no_rotation for images with no upright."),
  "encoder": (
    _STRING,
    None,
    "For images auto, dinov2-small, tiny, small, paper_mnist, resnet18 or vgg; for "
    "text minilm, minilm-multilingual or a folder.",
  ),
  "encoder_weights": (
    _STRING,
    None,
    "A local folder with a pretrained encoder's files.",
  ),
  "encoder_epochs": (_FLOAT, None, "Passes in training an encoder from scratch."),
  "epochs": (_FLOAT, None, "Passes in the open-set stage."),
  "image_size": (
    _INTEGER,
    None,
    "The side to scale images to, when training from scratch.",
  ),
  "work_dir": (
    _STRING,
    None,
    "A folder for checkpoints, from which image training resumes.",
  ),
  "seed": (_INTEGER, 0, "The source of all randomness."),
  "report": (_STRING, None, "Write a self-contained HTML report to this file."),
  "json": (_BOOL, False, "Print one JSON object."),
  "delimiter": (
    _STRING,
    None,
    "The separator of a text table, or the word tab or space.",
  ),
  "decimal": (_STRING, None, "The decimal mark of a text table: . or ,"),
  "header": (_BOOL, None, "Whether a text table's first row names the columns."),
  "skip_rows": (_INTEGER, 0, "Lines to ignore at the top of a text table."),
  "encoding": (_STRING, "utf-8", "Of a text table: any Python codec, such as cp1252."),
  "sheet": (_STRING, None, "The sheet of a workbook; by default the first."),
  "split": (
    _STRING,
    None,
    "The part of an image set or .npz file: train to fit, else test.",
  ),
  "data_dir": (_STRING, None, "Where TFDS keeps its data sets."),
  "traceback": (_BOOL, False, "On an error, also print where it arose."),
}
_READING = "delimiter decimal header skip_rows encoding sheet split data_dir"
_ALWAYS = "traceback"

# Each command's summary, required flags and other flags.
COMMANDS = {
  "demo": (
    "Train on six digit classes, test on all ten, and draw pictures.",
    "",
    "output_dir",
  ),
  "fit": (
    "Train a model on labelled rows or images of known classes.",
    "data model",
    "label id ignore text categorical groups add unlabeled withhold known_rejection "
    "calibration unknown_label recipe sampler encoder encoder_weights encoder_epochs "
    f"epochs image_size work_dir seed {_READING}",
  ),
  "predict": (
    "Write a class or unknown for each row, as CSV.",
    "model data",
    f"output id explain known_rejection false_discovery {_READING}",
  ),
  "discover": (
    "Group the rejected rows into candidate classes, to name and add.",
    "model data",
    f"output report id known_rejection {_READING}",
  ),
  "monitor": (
    "Test whether more is rejected than chance allows; exit with status 3 if so.",
    "model data",
    f"baseline json known_rejection {_READING}",
  ),
  "evaluate": (
    "Measure a model on labelled rows; labels it has not seen count as unknown.",
    "model data",
    f"label report json known_rejection {_READING}",
  ),
  "calibrate": (
    "Reset a model's threshold on fresh rows of known classes, without training.",
    "model data output",
    f"label known_rejection calibration {_READING}",
  ),
  "inspect": ("Describe a saved model.", "model", "json"),
  "embed": (
    "Write a pretrained encoder's embeddings of images or texts to an .npz file.",
    "data output",
    f"label id text encoder encoder_weights {_READING}",
  ),
  "export": (
    "Write a model as one ONNX file, from raw columns to the calibrated decision.",
    "model output",
    "known_rejection",
  ),
}


def usage(command: str | None = None) -> str:
  """Returns the help of the whole program, or of one command."""
  if command is None:
    lines = [f"  {name:<10} {summary}" for name, (summary, *_) in COMMANDS.items()]
    head = "Open-set learning: a classifier that can also answer unknown."
    return "\n".join([head, "", "usage: aosr COMMAND [--flag=value ...]", "", *lines])
  summary, required, optional = COMMANDS[command]
  shown = " ".join(f"--{name}=..." for name in required.split())
  names = f"{required} {optional} {_ALWAYS}".split()
  lines = [f"  --{name:<16} {_FLAGS[name][2]}" for name in names]
  return "\n".join([summary, "", f"usage: aosr {command} {shown}", "", *lines])


def parse(command: str, arguments: list[str]) -> flags.FlagValues:
  """Returns the command's flags. Raises `flags.Error` on a mistake."""
  _, required, optional = COMMANDS[command]
  values = flags.FlagValues()
  for name in f"{required} {optional} {_ALWAYS}".split():
    define, default, text = _FLAGS[name]
    define(name, default, text, flag_values=values)
  if extra := values([command, *arguments])[1:]:
    raise flags.Error(f"Unexpected argument {extra[0]!r}; write flags as --name=value")
  if missing := [f"--{name}" for name in required.split() if not values[name].value]:
    raise flags.Error(f"aosr {command} needs {' and '.join(missing)}")
  return values
