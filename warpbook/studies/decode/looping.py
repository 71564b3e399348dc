"""A conditional CUDA graph, which writes token after token with no word from the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from warpbook.cuda import Kernel, Source
from warpbook.cuda.wheels import require
from warpbook.studies.decode.model import Stack

NO_TOKEN = -1


class Loop:
    """One *while* node, whose body is the model's step, captured from CuPy's current stream.

    It ends after `last_token`, or once the sequence has `most` tokens. A step must have run before,
    since a capture cannot compile.
    """

    def __init__(self, model: Stack, most: int, last_token: int = NO_TOKEN) -> None:
        cuda, driver = require("cupy").cuda, require("cuda.bindings.driver")
        self._stream, self._pool = cuda.get_current_stream(), cuda.MemoryPool()
        go_on = Kernel(Source("decode/go_on.cu"), "go_on")
        ends = model.token, np.int32(last_token), model.caches[0].lengths, np.int32(most)
        go_on.launch(0, 1, np.uint64(0), *ends)  # no thread block: this only loads it

        graph, context = _ask(driver.cuGraphCreate, 0), _ask(driver.cuCtxGetCurrent)
        at_each_launch = driver.CU_GRAPH_COND_ASSIGN_DEFAULT  # the condition starts as 1
        condition = _ask(driver.cuGraphConditionalHandleCreate, graph, context, 1, at_each_launch)
        node = driver.CUgraphNodeParams()
        node.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        node.conditional.type = driver.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
        node.conditional.handle, node.conditional.ctx, node.conditional.size = condition, context, 1
        add_node = getattr(driver, "cuGraphAddNode_v2", driver.cuGraphAddNode)  # CUDA 12's name
        _ask(add_node, graph, None, None, 0, node)

        body, stream = node.conditional.phGraph_out[0], self._stream.ptr
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _ask(driver.cuStreamBeginCaptureToGraph, stream, body, None, None, 0, relaxed)
        try:
            with cuda.using_allocator(self._pool.malloc):
                self.logits = model.step()
            go_on.launch(1, 1, np.uint64(int(condition)), *ends, pdl=True)
        finally:
            _ask(driver.cuStreamEndCapture, stream)
        self._driver, self._ready = driver, _ask(driver.cuGraphInstantiate, graph, 0)

    def run(self) -> None:
        _ask(self._driver.cuGraphLaunch, self._ready, self._stream.ptr)


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status:
        raise require("cupy").cuda.driver.CUDADriverError(int(status))
    return results[0] if results else None
