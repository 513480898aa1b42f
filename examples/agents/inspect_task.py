"""An Inspect task with a new container for each sample: inspect eval inspect_task.py --model PROVIDER/MODEL"""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, python


@task
def totals() -> Task:
    sample = Sample("What do the numbers in sales.txt add up to?", target="42", files={"sales.txt": "12\n15\n15\n"})
    return Task([sample], solver=[use_tools(bash(60), python(60)), generate()], scorer=includes(), sandbox="reachbox")
