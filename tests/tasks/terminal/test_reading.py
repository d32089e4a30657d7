"""Task folders as people write them, and those that need a container."""

import asyncio

import pytest

from harness_jax.errors import InputError
from harness_jax.settings import TerminalSettings
from harness_jax.tasks.terminal import environment, find_tasks, read_task, task_names
from harness_jax.tasks.terminal.environment import CannotRunHereError
from harness_jax.tasks.terminal.verifier import load_tasks
from tests.commands import harness_jax
from tests.tasks.terminal.writing import DOUBLING, write

DOCKERFILE = "environment/Dockerfile"


def texts(tree):
    return {name: file.content.decode() for name, file in tree.items() if file.kind == "file"}


def read_tasks(specs):
    return asyncio.run(load_tasks(specs, TerminalSettings()))


def test_the_agents_files_hold_neither_tests_nor_solution(tmp_path):
    task = read_task(write(tmp_path))
    assert (task.workdir, texts(task.files)) == ("/app", {"/app/in.txt": "21\n"})
    assert set(task.tests) == {"/tests/test.sh", "/tests/expected.txt"}
    assert DOUBLING["solution/solve.sh"] in task.skills and not task.has_checks


def test_windows_files_are_read_and_data_is_left_as_it_is(tmp_path):
    saved = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in DOUBLING.items()}
    plain, task = read_task(write(tmp_path / "a")), read_task(write(tmp_path / "b", saved))
    assert (task.instruction, task.solution) == (plain.instruction, plain.solution)
    assert task.tests["/tests/test.sh"] == plain.tests["/tests/test.sh"]
    assert texts(task.files) == {"/app/in.txt": "\ufeff21\r\n"}


def test_a_dockerfile_is_followed(tmp_path):
    dockerfile = """# A comment
        ARG TAG=12
        from --platform=linux/amd64 debian:$TAG AS only
        USER root
        LABEL a=b
        ENV BASE=/srv \\
            GREETING="good day"
        WORKDIR $BASE
        WORKDIR ${JOB:-job}
        COPY data/ inputs
        COPY *.txt /opt/
        COPY --chmod=700 ["in.txt", "a name"]
        COPY b.txt /tmp
        CMD ["bash"]"""
    files = {DOCKERFILE: dockerfile, "environment/data/x/y": "y", "environment/b.txt": "b"}
    task = read_task(write(tmp_path, files))
    assert (task.workdir, task.variables) == ("/srv/job", {"BASE": "/srv", "GREETING": "good day"})
    assert texts(task.files) == {
        "/srv/job/inputs/x/y": "y",
        "/opt/b.txt": "b",
        "/tmp/b.txt": "b",
        "/opt/in.txt": "21\n",
        "/srv/job/a name": "21\n",
    }
    assert task.files["/srv/job/a name"].mode == 0o700


@pytest.mark.parametrize(
    ("dockerfile", "config", "workdir", "place"),
    [
        (None, "", "/app", "/app"),
        (None, 'docker_image = "debian"', "/app", "/app"),
        (None, 'docker_image = "debian"\nworkdir = "/my job"', "/my job", "/my job"),
        ("FROM debian\nWORKDIR /hall\nCOPY in.txt .", 'workdir = "/kitchen"', "/kitchen", "/hall"),
        ("FROM debian\nCOPY in.txt /logs/", 'docker_image = "me/built-from-it"', "/", "/logs"),
    ],
)
def test_the_working_folder_is_harbors_and_files_can_be_written(
    tmp_path, dockerfile, config, workdir, place
):
    write(tmp_path, {DOCKERFILE: dockerfile, "task.toml": f"[environment]\n{config}"})
    (tmp_path / "environment/in.txt").chmod(0o444)
    task = read_task(tmp_path)
    assert (task.workdir, task.files[f"{place}/in.txt"].mode) == (workdir, 0o644)


def test_canary_lines_reach_neither_the_policy_nor_a_teacher(tmp_path):
    files = {
        "instruction.md": "<!-- CANARY: 1 -->\r\n# a canary, 2\n\nFeed it.\n# The canary",
        "solution/solve.sh": "#!/bin/bash\n# my-canary GUID 3\nfeed",
    }
    task = read_task(write(tmp_path, files))
    assert task.instruction == "Feed it.\n# The canary" and task.has_canary
    assert task.skills.endswith("#!/bin/bash\nfeed")


def test_the_config_gives_variables_skills_and_prerequisites(tmp_path, monkeypatch):
    monkeypatch.setenv("LEVEL", "the user's")
    config = """
        metadata = { skills = "Use awk.", prerequisites = { right = ["written"] } }
        environment.env = { A = "${LEVEL:-low}", C = "${LEVEL}s", D = "${A:-a}:${B:-b}" }
        verifier = { timeout_sec = 5, env = { B = 2 } }"""
    task = read_task(write(tmp_path, {"task.toml": config}))
    assert task.variables == {"A": "low", "C": "${LEVEL}s", "D": "a:b"}
    assert task.verifier_variables == {"B": "2"}
    assert (task.skills, task.prerequisites) == ("Use awk.", {"right": ["written"]})
    assert task.verifier_seconds == 5


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({DOCKERFILE: "FROM ubuntu\n\nRUN A=b pip install x"}, "line 3: `RUN .* needs a network"),
        ({DOCKERFILE: "FROM ubuntu\nRUN apt-get -q install -y bash zqx"}, "to install zqx"),
        ({DOCKERFILE: "FROM ubuntu\nRUN --mount=type=cache,target=/a ls"}, "Docker's builder"),
        ({DOCKERFILE: "FROM ubuntu\nUSER nobody"}, "a second user"),
        ({DOCKERFILE: "FROM ubuntu\nFROM debian"}, "line 2.* a container image"),
        ({DOCKERFILE: "FROM ubuntu\nRUN mkdir /a && useradd -m kim"}, "line 2.* a second user"),
        ({"task.toml": 'environment.workdir = "/etc/app"'}, "workdir needs to write in /etc"),
        ({"task.toml": 'verifier.env.KEY = "${KEY}"'}, "needs KEY from your environment"),
        ({DOCKERFILE: "FROM node:22"}, "line 1: `FROM node:22` needs a container image"),
        ({DOCKERFILE: "FROM ubuntu\nCOPY --from=other /a /b"}, "needs a container image"),
        ({DOCKERFILE: "FROM ubuntu\nCOPY in.txt /tests/"}, "to write in /tests"),
        ({DOCKERFILE: "FROM ubuntu\nCOPY in.txt /usr/bin/"}, "to write in /usr"),
        ({"environment/docker-compose.yaml": ""}, "Docker Compose"),
        (
            {DOCKERFILE: None, "task.toml": '[environment]\ndocker_image = "me/mine"'},
            "line 2.* the image me/mine",
        ),
        ({"task.toml": "[environment]\ngpus = 1"}, "a GPU"),
        ({"task.toml": '[environment]\nos = "windows"'}, "another system"),
        ({"task.toml": '[agent]\nallowed_hosts = ["a.example"]'}, "a network"),
        ({"task.toml": '[verifier]\nenvironment_mode = "separate"'}, "image for the verifier"),
        ({"task.toml": '[[steps]]\nname = "a"'}, "multi-step"),
        ({"task.toml": None, "task.yaml": ""}, "Terminal-Bench 1"),
        ({"tests/test.sh": "cd /; apt-get -y install jq"}, "test.sh, line 1.* a network"),
        ({"solution/solve.sh": "\npython3 -m pip install x"}, "solve.sh, line 2.* a network"),
    ],
)
def test_what_needs_a_container_is_refused_with_its_place(tmp_path, files, words):
    with pytest.raises(CannotRunHereError, match=words):
        read_task(write(tmp_path, files))


def test_talk_of_downloads_is_no_download(tmp_path):
    script = "# apt-get install jq\necho 'no pip install here'"
    assert read_task(write(tmp_path, {"solution/solve.sh": script})).solution


def test_a_python_image_needs_the_systems_python(tmp_path, monkeypatch):
    monkeypatch.setitem(environment.VARIABLES, "PATH", str(tmp_path))
    assert not environment.is_plain("python:3.12-slim")
    (tmp_path / "python3").touch(0o755)
    assert environment.is_plain("python:3.12-slim")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"tests/test.sh": None}, "has no tests/test.sh"),
        ({"instruction.md": " \n"}, "is empty"),
        ({"task.toml": "a = "}, "not TOML"),
        ({"task.toml": "verifier = 3"}, "must be a table"),
        ({"task.toml": 'verifier.timeout_sec = "long"'}, "a number above 0"),
        ({"task.toml": 'environment.env = { "A=B" = "c" }'}, "cannot be a variable"),
        ({DOCKERFILE: "FROM ubuntu\nCOPY gone.txt ."}, "environment/gone.txt is missing"),
        ({DOCKERFILE: "FROM ubuntu\nCOPY ../tests /app"}, "environment/tests is missing"),
        ({DOCKERFILE: "FROM ubuntu\nENV"}, "line 2"),
        ({DOCKERFILE: "FROM ubuntu\nCOPY 'in.txt ."}, "line 2"),
    ],
)
def test_a_mistake_is_named(tmp_path, files, words):
    with pytest.raises(InputError, match=words) as refused:
        read_task(write(tmp_path, files))
    assert not isinstance(refused.value, CannotRunHereError)


def test_files_that_are_too_large_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("harness_jax.tasks.terminal.verifier._MAX_MB", 0)
    with pytest.raises(InputError, match="in all"):
        read_tasks([f"terminal:{write(tmp_path)}"])
    with (tmp_path / "environment/big").open("wb") as file:
        file.truncate(33 << 20)
    with pytest.raises(CannotRunHereError, match="more than 32 MB"):
        read_task(tmp_path)


def test_tasks_are_found_in_order_and_each_once(tmp_path):
    b, a, _ = (write(tmp_path / name) for name in ("b", "a/deep", ".git/c"))
    assert find_tasks(f"terminal:{tmp_path}") == [a, b]
    assert [t.name for t in read_tasks([f"terminal:{tmp_path}", f"terminal:{b}"])] == ["deep", "b"]
    for spec, words in ((tmp_path / "gone", "names no folder"), (a / "tests", "holds no task")):
        with pytest.raises(InputError, match=words):
            find_tasks(f"terminal:{spec}")


def test_a_task_is_named_by_its_path_within_the_set(tmp_path):
    assert [*task_names([tmp_path / "a/x", tmp_path / "b"]).values()] == ["a/x", "b"]
    assert [*task_names([tmp_path / "a/tests/.."]).values()] == ["a"]


def test_one_refused_task_refuses_the_set_and_names_the_way_out(tmp_path):
    write(tmp_path / "a")
    write(tmp_path / "b", {DOCKERFILE: "FROM node"})
    with pytest.raises(InputError, match=r"b/environment/Dockerfile.*audit --out"):
        read_tasks([f"terminal:{tmp_path}"])


@pytest.mark.parametrize("command", ["run", "adapt"])
def test_commands_for_harnesses_say_that_they_cannot_take_one(tmp_path, command):
    more = ["--proposer=starter", f"--workdir={tmp_path / 'w'}"] * (command == "adapt")
    finished = harness_jax(command, "--task=terminal:basics", "--solver=starter", *more)
    assert finished.status == 2 and "agent in a shell" in finished.stderr
    assert not (tmp_path / "w").exists()
