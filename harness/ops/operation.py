"""From a call on the caller's arrays to a launch.

Whatever depends only on shapes, strides, types and options is worked out once, here, and
remembered. The launcher knows a repeated call on plain tensors, and runs the same program.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from harness.gpu.deferred import keep_until_done
from harness.gpu.device import Device
from harness.gpu.program import Program, launcher
from harness.gpu.stream import synchronize, wait_for
from harness.ops.arrays.argument import Argument
from harness.ops.arrays.call import Call, Layouts
from harness.ops.arrays.libraries import LIBRARIES
from harness.ops.arrays.library import Library, NotPlainError
from harness.ops.dynamo import is_imported
from harness.ops.launcher_entry import Entry, Output, entry_for
from harness.ops.overlap import overlaps, overlaps_itself
from harness.ops.request import Options, Request
from harness.ops.select.choice import prepare
from harness.spec.arithmetic import round_up
from harness.spec.errors import InputError
from harness.spec.matrix import BASE_ALIGNMENT
from harness.spec.operands import UP, A, B, C, D, Operand
from harness.spec.route import Route

_REMEMBERED_CALLS = 2048

# From the arrays and the options: the result's shape, and its type unless that is the first's.
ResultOf = Callable[[Sequence[Any], Options], tuple[Sequence[int], Any]]


class Prepared:
    def __init__(self, request: Request, route: Route, program: Program) -> None:
        self.request, self.route, self.program = request, route, program
        operands = request.problem.operands
        self.out_low, self.out_high = operands[D].extent
        self.extents = [(int(o), *m.extent) for o, m in operands.items() if m.size]

    def for_launcher(self, library: Library, first: Any) -> Entry | None:
        request, problem = self.request, self.request.problem
        output = Output(request.out_shape, request.out_dtype)
        if request.in_place is not None and problem.operands.get(request.in_place) == problem.d:
            output = output._replace(may_be=request.in_place)
        return (
            entry_for(self.program, self.extents, output, library, first)
            if problem.d.size
            else None
        )


def remember(memory: dict[Any, Any], key: object, value: object) -> None:
    if len(memory) >= _REMEMBERED_CALLS:
        for oldest in list(memory)[: _REMEMBERED_CALLS // 8]:  # a copy, since threads share it
            memory.pop(oldest, None)
    memory[key] = value


def is_traced() -> bool:
    if not is_imported("torch.compiler"):
        return False
    import torch

    return torch.compiler.is_compiling()


def _as_selected(request: Request, device: Device) -> tuple[Route, Program]:
    return prepare(request.problem, request.backend, device)


class Operation:
    """`parse(arguments, options)` checks a call, and `prepare` turns it into launches."""

    def __init__(
        self,
        function: str,
        names: Mapping[Operand, str],
        parse: Callable[[Mapping[Operand, Argument], Options], Request],
        prepare: Callable[[Request, Device], tuple[Route, Program]] = _as_selected,
        result_of: ResultOf = lambda arrays, options: (arrays[0].shape, None),
        required: Sequence[Operand] = (B, UP),  # of those that have a name
    ) -> None:
        self.function, self.result_of = function, result_of
        self._required = [operand for operand in required if operand in names]
        self._names, self._parse, self._prepare = names, parse, prepare
        self._prepared: dict[object, Prepared] = {}
        self._for_launcher: dict[object, Entry] = {}

    def forget(self) -> None:
        self._prepared.clear()
        self._for_launcher.clear()

    def __call__(self, arrays: tuple[Any, ...], options: tuple[Any, ...], stream: Any) -> Any:
        """`arrays` are in the order of `Operand`, with None for those left out."""
        if is_traced():
            from harness.ops.arrays.pytorch_tracing import traced  # imports PyTorch

            return traced(self, arrays, Options(*options), stream)
        return self.run(arrays, options, stream)

    def route(self, arrays: Sequence[Any], options: Options, stream: Any) -> Route:
        if is_traced():
            import torch

            return torch.compiler.disable(self._route)(arrays, options, stream)
        return self._route(arrays, options, stream)

    def _route(self, arrays: Sequence[Any], options: Options, stream: Any) -> Route:
        return self._look_up(Call(arrays, self._names, stream), options).route

    def run(self, arrays: tuple[Any, ...], options: tuple[Any, ...], stream: Any = None) -> Any:
        if stream is None and self._for_launcher:
            out = launcher().recall(self._for_launcher, arrays, options)
            if out is not None:
                return out
        return self._check_and_run(arrays, Options(*options), stream)

    @property
    def remembers(self) -> bool:
        return bool(self._for_launcher)

    def repeat(self, arrays: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
        """As `run`, but None for any call that the launcher does not know."""
        return (
            launcher().recall(self._for_launcher, arrays, options) if self._for_launcher else None
        )

    def _check_and_run(self, arrays: tuple[Any, ...], options: Options, stream: Any) -> Any:
        call = Call(arrays, self._names, stream)
        prepared = self._look_up(call, options)
        if (out := arrays[D]) is not None:
            self._admit_output(prepared, call, out)
        if call.is_current and not call.lenders:
            self._tell_launcher(prepared, call, options)
            return self._launch(prepared, call, options)
        gpu = call.device.ordinal
        with call.device.current():
            for lender in call.lenders:
                if lender.has_streams:
                    wait_for(lender.current_stream(gpu), call.stream)
            try:
                with call.library.using_stream(gpu, call.stream):
                    out = self._launch(prepared, call, options)
            finally:
                if call.lenders:
                    keep_until_done(call.owners, call.stream)
            if stream is None and not call.library.has_streams:
                synchronize(call.stream)
        return out

    def _tell_launcher(self, prepared: Prepared, call: Call, options: Options) -> bool:
        """Returns whether it can repeat the call."""
        # It knows a context by its handle, which only the primary one keeps for ever.
        entry = call.device.is_primary and prepared.for_launcher(call.library, call.arrays[0])
        if entry and (key := launcher().key_of(call.arrays, options)):
            remember(self._for_launcher, key, entry)
            return True
        return False

    def _launch(self, prepared: Prepared, call: Call, options: Options) -> Any:
        arrays, addresses, stream, library = call.arrays, call.addresses, call.stream, call.library
        if (out := arrays[D]) is None:
            request = prepared.request
            out, addresses[D] = library.empty(
                arrays[0], request.out_shape, request.out_dtype, stream
            )
            call.owners.append(out)
            if addresses[D] % BASE_ALIGNMENT:  # an unusual allocator: plan for what it gave
                with_out = Call((*arrays[:D], out, *arrays[D + 1 :]), self._names, stream)
                prepared = self._look_up(with_out, options)
        program = prepared.program
        if not program.workspace_bytes:
            program.run(addresses, stream, options.alpha, options.beta)
            return out
        size = program.workspace_bytes + BASE_ALIGNMENT
        address, release = library.scratch(arrays[0], size, stream)
        try:
            addresses[-1] = round_up(address, BASE_ALIGNMENT)
            program.run(addresses, stream, options.alpha, options.beta)
        finally:
            release()
        return out

    def _look_up(self, call: Call, options: Options) -> Prepared:
        addresses, ends = call.addresses, call.ends
        c_is_out = addresses[C] == addresses[D]
        key = call.layouts, options.kind, call.device, c_is_out
        try:
            prepared = self._prepared.get(key)
        except TypeError:  # an option that cannot be hashed, which the checks will name
            prepared = None
        if prepared is None:
            prepared = self._prepare_anew(call.layouts, options, call.device, c_is_out)
            remember(self._prepared, key, prepared)
        for operand, _, high in prepared.extents:
            if addresses[operand] + high > ends[operand]:
                raise InputError(
                    f"`{self._names[Operand(operand)]}` has less memory than its shape needs, as "
                    "after its storage is resized or freed: restore it first"
                )
        return prepared

    def _prepare_anew(
        self, layouts: Layouts, options: Options, device: Device, c_is_out: bool
    ) -> Prepared:
        arguments = {
            Operand(index): Argument.of(self._names[Operand(index)], layout, alignment)
            for index, layout, alignment in layouts
        }
        if missing := [self._names[o] for o in self._required if o not in arguments]:
            raise TypeError(f"`{missing[0]}` is None: it must be a GPU array")
        for other in arguments.values():
            if other.gpu != device.ordinal:
                raise InputError(
                    f"`{other.name}` is on GPU {other.gpu} and `{self._names[A]}` on GPU "
                    f"{device.ordinal}: move them to the same one"
                )
        request = self._parse(arguments, options)
        if overlaps_itself(request.problem.d):
            raise InputError("elements of `out` share memory: pass an array that is not expanded")
        if c_is_out and request.problem.c:
            request = replace(request, problem=request.problem.replace(in_place=True))
        with device.current():
            return Prepared(request, *self._prepare(request, device))

    def _admit_output(self, prepared: Prepared, call: Call, out: Any) -> None:
        addresses, library = call.addresses, LIBRARIES[type(out)]
        try:
            library.require_writable(out)
        except NotPlainError as error:
            raise TypeError(f"`out` {error}") from None
        low, high = addresses[D] + prepared.out_low, addresses[D] + prepared.out_high
        for operand, input_low, input_high in prepared.extents:
            start = addresses[operand]
            if low < start + input_high and start + input_low < high and operand != D:
                self._refuse_overlap(prepared.request, Operand(operand), addresses)
        library.note_write(out)

    def _refuse_overlap(self, request: Request, operand: Operand, addresses: Sequence[int]) -> None:
        out, other = request.problem.d, request.problem.operands[operand]
        if operand == request.in_place and (other, addresses[operand]) == (out, addresses[D]):
            return
        if overlaps(out, addresses[D], other, addresses[operand]):
            raise InputError(f"`out` overlaps `{self._names[operand]}`: give it memory of its own")
