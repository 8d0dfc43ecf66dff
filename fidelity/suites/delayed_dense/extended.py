"""The `delayed-dense-extended` suite: the other ways in which the layer gets used."""

from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np
from hypothesis.strategies import SearchStrategy

from fidelity.engine.case import Case, CaseFile, Layout
from fidelity.engine.suite import Corpus, Exact, Outcome, Plant, Suite
from fidelity.errors import CannotJudge
from fidelity.subjects.drivers import Call
from fidelity.subjects.subject import Source, Subject
from fidelity.suites.delayed_dense import files, higher, scale, strategies
from fidelity.suites.delayed_dense.shape import DEPLOYED, GAUSSIAN, Shape, replace
from fidelity.suites.delayed_dense.suite import LAYERS, QUANTITIES, DelayedDenseSuite

WIDTHS, DERIVATIVES = "widths", "derivatives"
STREAMED, UNJITTED, STRIDED = "streamed", "unjitted", "strided"
HALVES = ("bfloat16", "float16")
MOST_WORK = 10**7

HIGHER = {
    "tangent": "forward mode",
    "sigma": "sigma gradient",
    "curvature": "delay curvature",
    "mixed": "weight-delay curvature",
}
_VARIANTS = (
    (WIDTHS, "float32"),
    (DERIVATIVES, "float32"),
    (DERIVATIVES, "float64"),
    (STREAMED, "float32"),
    (UNJITTED, "float32"),
    (STRIDED, "float32"),
    *((mode, dtype) for mode in (GAUSSIAN, DEPLOYED) for dtype in HALVES),
)


class ExtendedSuite(DelayedDenseSuite):
    name = "delayed-dense-extended"
    check_cases = 500
    record_cases = 30_000
    probes = ()

    def built_in(self) -> tuple[Subject, ...]:
        def subject(
            name: str,
            function: str,
            *modes: str,
            peer: str | None = None,
            dtypes: tuple[str, ...] = ("float32",),
        ) -> Subject:
            framework, side = ("torch", "dcls") if name.startswith("dcls") else ("jax", "sparx")
            source = Source(framework, LAYERS / f"{side}_layer.py", function)
            return Subject(name, source, modes, dtypes, peer, built_in=True)

        return (
            subject("sparx", "layer", WIDTHS, STREAMED, UNJITTED, peer="dcls"),
            subject("dcls", "layer", WIDTHS, STRIDED),
            subject("sparx-higher", "derivatives", DERIVATIVES, dtypes=("float32", "float64")),
            subject("sparx-streamed", "layer", STREAMED, peer="sparx"),
            subject("sparx-unjitted", "layer", UNJITTED, peer="sparx"),
            subject("dcls-strided", "strided", STRIDED, peer="dcls"),
            *(subject(f"sparx-{d}", "layer", GAUSSIAN, DEPLOYED, dtypes=(d,)) for d in HALVES),
        )

    def stranger(self, source: Source, scale: str = "element") -> Subject:
        raise CannotJudge(f"{self.name} judges only the built-in layers; use --suite delayed-dense")

    def quantities(self, mode: str) -> Mapping[str, str]:
        return HIGHER if mode == DERIVATIVES else QUANTITIES

    def ceiling(self, mode: str, quantity: str) -> float:
        # Two differentiations, each with the roundings of a term.
        return (
            2 * scale.ROUNDINGS_PER_TERM if mode == DERIVATIVES else super().ceiling(mode, quantity)
        )

    def landmarks(self, subjects: Sequence[Subject]) -> Sequence[Layout]:
        return [Layout(mode, dtype, (12, 2, 4, 5, 7)) for mode, dtype in _VARIANTS]

    def shapes(self) -> SearchStrategy[tuple[int, ...]]:
        return strategies.shapes().filter(lambda shape: max(shape) <= 300 and shape[0] > 1)

    def corpus(self, layout: Layout) -> Corpus:
        return Corpus(*([_adapted(case) for case in part] for part in super().corpus(layout)))

    def cases(
        self, layout: Layout, *, count: int = 1, salt: int = 0, beyond: bool = True
    ) -> SearchStrategy[list[Case]]:
        plain = strategies.cases(layout, count, salt, beyond=False)
        return plain.map(lambda cases: [_adapted(case) for case in cases])

    def cost(self, layout: Layout) -> float:
        return super().cost(layout) * (2 if layout.mode in (DERIVATIVES, UNJITTED) else 1)

    def call(self, subject: Subject, case: Case) -> Call | None:
        call = super().call(subject, case)
        if call is None:
            return None
        if subject.name == "sparx-higher":
            towards = {f"towards {name}": array for name, array in higher.direction(case).items()}
            return Call(call.arguments | {"cotangent": case["cotangent"]} | towards, (), None)
        keywords = {
            "sparx-streamed": (("streamed", True),),
            f"sparx-{case.layout.dtype}": (("half", case.layout.dtype),),
        }.get(subject.name, ())
        return call._replace(keywords=keywords, jit=subject.name != "sparx-unjitted")

    def exact(
        self,
        cases: Sequence[Case],
        subjects: Sequence[Subject],
        outcomes: Mapping[str, Sequence[Outcome]],
    ) -> Mapping[str, Mapping[str, Exact]]:
        if cases[0].layout.mode == DERIVATIVES:
            return {subjects[0].name: higher.exact(cases)}
        return super().exact(cases, subjects, outcomes)

    def obstacle(self, subject: Subject) -> str | None:
        if subject.dtypes != ("float16",):
            return None
        import jax

        try:
            jax.numpy.asarray(np.ones(3, np.float32)).astype(np.float16).block_until_ready()
        except jax.errors.JaxRuntimeError:
            return "XLA cannot compile float16 for this instruction set"
        return None

    def plants(self) -> Sequence[Plant]:
        return Suite.plants(self)

    def read(self, file: CaseFile, dtype: str | None) -> tuple[Case, list[str]]:
        dtype = dtype or file.labels.get("dtype")
        case, notes = files.read(file, "float32" if dtype in HALVES else dtype)
        if Shape(*case.layout.shape).work > MOST_WORK:
            raise CannotJudge(f"{file.path} is past this suite's limit of {MOST_WORK:,} products")
        if dtype in HALVES:
            case = _adapted(Case(case.layout._replace(dtype=dtype), case.arrays))
        return case, notes

    def in_mode(self, case: Case, mode: str) -> Case | None:
        moved = super().in_mode(case, mode)
        if moved and mode == DERIVATIVES:
            return replace(moved, sigma=np.broadcast_to(moved["sigma"], moved["delay"].shape))
        return moved


def _adapted(case: Case) -> Case:
    """A plain case with a width for each synapse, or with values that half precision holds."""
    mode, dtype, _ = case.layout
    if mode in (WIDTHS, DERIVATIVES):
        ranks = np.arange(case["delay"].size).reshape(case["delay"].shape)
        return replace(case, sigma=case["sigma"] * (1 + ranks * 7 % 11 / 8))
    if dtype not in HALVES:
        return case

    def halved(values: np.ndarray) -> np.ndarray:
        power = np.frexp(np.abs(values).max())[1]
        half = ml_dtypes.bfloat16 if dtype == "bfloat16" else np.float16
        return np.ldexp(values, 0 if -3 <= power <= 1 else -power).astype(half)

    x, kernel, bias, cotangent = (halved(case[n]) for n in ("x", "kernel", "bias", "cotangent"))
    return replace(case, x=x, kernel=kernel, bias=bias, cotangent=cotangent)
