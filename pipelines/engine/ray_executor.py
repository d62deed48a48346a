"""Running stages as Ray Jobs. The nodes need this package, and the store at the same path."""

import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pipelines import privacy
from pipelines.engine.executors import LOST, Order, Worker, child_environment
from pipelines.errors import Failed, Refused

_MOST_AT_ONCE = 16
_UNREACHABLE_S = 120


class _Job:
    def __init__(self, client: Any, name: str, order: Order) -> None:
        self._client, self._name, self._order = client, name, order
        self._answered_at = time.monotonic()

    def started(self) -> bool:
        return (self._order.folder / "log.txt").exists()

    def wait(self, seconds: float) -> int | None:
        time.sleep(seconds)
        try:
            info = self._client.get_job_info(self._name)
        except (OSError, RuntimeError):
            return LOST if time.monotonic() - self._answered_at > _UNREACHABLE_S else None
        self._answered_at = time.monotonic()
        if not info.status.is_terminal():
            return None
        # Status 1 is the worker's own verdict. A kill or a node's death is worth another try.
        return {0: 0, 1: 1, -11: -11, 139: -11, -6: -6, 134: -6}.get(info.driver_exit_code, LOST)

    def stop(self) -> None:
        with suppress(OSError, RuntimeError):
            if not self._client.get_job_status(self._name).is_terminal():
                self._client.stop_job(self._name)
                for _ in range(40):
                    if self.wait(0.25) is not None:
                        break


def connect(address: str) -> tuple[Any, list[dict[str, float]]]:
    """A client, and each living node's resources."""
    privacy.disable_telemetry()
    try:
        from ray.exceptions import AuthenticationError
        from ray.job_submission import JobSubmissionClient
        from ray.util.state import list_nodes
    except ImportError:
        raise Refused(
            "The Ray executor is an extra; install it with `pip install '.[ray]'` in the project's folder."
        ) from None
    address = address if "://" in address else f"http://{address}"
    try:
        client = JobSubmissionClient(address)
        nodes = list_nodes(address=address, filters=[("state", "=", "ALIVE")], limit=10_000)
    except AuthenticationError:
        raise Refused(
            f"The Ray cluster at {address} wants its token; set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN."
        ) from None
    except Exception as error:  # Ray raises several unrelated types for "nobody is there".
        raise Refused(
            f"No Ray cluster answers at {address} ({type(error).__name__}); give its dashboard's address."
        ) from None
    return client, [node.resources_total for node in nodes]


class RayExecutor:
    remote = True

    def __init__(self, address: str) -> None:
        self._client, nodes = connect(address)
        self._nodes = [node for node in nodes if node.get("CPU")]
        self.width = min(_MOST_AT_ONCE, 2 * len(self._nodes)) or 1

    def _resources(self, order: Order) -> dict[str, Any]:
        roomy = [node for node in self._nodes if node.get("memory", 0) >= order.needs.memory_bytes]
        if not roomy:
            raise Failed(
                f"No node has the {order.needs.memory_bytes / 1e9:.1f} GB of memory that it needs; add a larger one."
            )
        with_gpu = [node for node in roomy if node.get("GPU")] if order.wants_gpu else []
        cores = [int(node["CPU"]) for node in with_gpu or roomy]
        # Asking for all of the largest node's cores leaves no room on it for anything else.
        count = max(cores) if order.timed else min(min(cores), max(1, round(order.needs.seconds / 30)))
        return {
            "entrypoint_num_cpus": count,
            "entrypoint_memory": order.needs.memory_bytes,
            "entrypoint_num_gpus": int(bool(with_gpu)),
        }

    @contextmanager
    def running(self, order: Order, waiting: Callable[[], None]) -> Iterator[Worker]:
        resources, folder = self._resources(order), shlex.quote(str(order.folder))
        python = shlex.quote(os.environ.get("OLIVE_PRESS_RAY_PYTHON", sys.executable))
        cores = str(resources["entrypoint_num_cpus"])
        variables = (
            privacy.WORKER_ENVIRONMENT | order.environment | {"OMP_NUM_THREADS": cores, "OLIVE_PRESS_CORES": cores}
        )
        name = self._client.submit_job(
            entrypoint=f"cd {folder}/scratch && exec {python} -u -m pipelines.engine.worker {folder} >> ../log.txt 2>&1",
            submission_id=f"olive-press-{order.folder.parent.name}-{order.folder.name}",
            runtime_env={"env_vars": variables | {"PYTHONPATH": child_environment({})["PYTHONPATH"]}},
            **resources,
        )
        job = _Job(self._client, name, order)
        try:
            while not job.started() and (status := job.wait(0.3)) is None:
                (order.folder / "job.json").touch()
                waiting()
            if not job.started() and status != LOST:
                raise Failed(
                    f"The node can't see {order.folder}; put OLIVE_PRESS_HOME on a folder that all nodes share."
                )
            yield job
        finally:
            job.stop()
