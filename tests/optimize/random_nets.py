"""Seeded random nets, made of the layers that the passes look for."""

import numpy as np

import tfc

CHANNELS, SIDE = 3, 9


class Net:
    """Grows from an image by random layers, each of which may read any earlier tensor."""

    def __init__(self, seed):
        self.rng, self.graph = np.random.default_rng(seed), tfc.Graph()
        self.ops, self.assignments = self.graph.ops, []
        self.side = self.pick([SIDE, SIDE - 1, None])
        self.x = self.ops.Placeholder(tfc.float32, [None, self.side, self.side, CHANNELS])
        tensors = [self.x]
        for _ in range(self.rng.integers(2, 5)):
            source = tensors[-1] if self.rng.random() < 0.8 else self.pick(tensors)
            tensors.append(self.pick([self.conv, self.depthwise, self.residual])(source))
            for _ in range(self.rng.integers(4)):
                steps = [self.affine, self.affine, self.batch_norm, self.activation, self.called]
                tensors.append(self.pick(steps)(tensors[-1]))
        self.outputs = [self.affine(self.dense(tensors[-1])), self.pick(tensors)]

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def weights(self, *shape, low=-1.0):
        value = self.rng.uniform(low, 1, shape).astype(np.float32)
        kind = self.pick(["constant", "resource", "reference"])
        if kind == "constant":
            return self.ops.Const(value, tfc.float32)
        if kind == "reference":
            variable = self.ops.VariableV2(shape, tfc.float32)
            self.assignments.append(self.ops.Assign(variable, value))
            return self.ops.Identity(variable)
        name = f"variable_{len(self.assignments)}"
        handle = self.ops.VarHandleOp(tfc.float32, shape, shared_name=name)
        self.assignments.append(self.ops.AssignVariableOp(handle, value))
        return self.ops.ReadVariableOp(handle, tfc.float32)

    def window(self, op, x, outputs):
        size, stride = self.pick([1, 3]), self.pick([1, 1, 2])
        kernel, padding = self.weights(size, size, x.shape[-1], outputs), "SAME"
        if self.rng.random() < 0.5:
            pads = self.pick([[1, 1], [0, 2], [2, 1]] if size == 3 else [[0, 1]])
            x, padding = self.ops.Pad(x, [[0, 0], pads, pads, [0, 0]]), "VALID"
        return op(x, kernel, [1, stride, stride, 1], padding=padding)

    def conv(self, x):
        return self.window(self.ops.Conv2D, x, self.pick([1, 3, 8]))

    def depthwise(self, x):
        return self.window(self.ops.DepthwiseConv2dNative, x, self.pick([1, 1, 2]))

    def residual(self, x):
        size = x.shape[-1]
        y = self.ops.Conv2D(x, self.weights(3, 3, size, size), [1] * 4, "SAME")
        shortcut = x if self.rng.random() < 0.7 else self.ops.Sum(x, [0], keep_dims=True)
        return self.ops.AddV2(self.ops.BiasAdd(y, self.weights(size)), shortcut)

    def dense(self, x):
        flipped, size = bool(self.rng.integers(2)), x.shape[-1]
        kernel = self.weights(*((4, size) if flipped else (size, 4)))
        return self.ops.MatMul(self.ops.Mean(x, [1, 2]), kernel, transpose_b=flipped)

    def affine(self, x):
        size, ones = x.shape[-1], (1,) * (len(x.shape) - 1)
        constant = self.weights(*self.pick([(), (size,), (*ones, size)]), low=0.5)
        op = self.pick([self.ops.AddV2, self.ops.Sub, self.ops.Mul, self.ops.RealDiv])
        is_flipped = op.__name__ != "RealDiv" and self.rng.random() < 0.4
        return op(constant, x) if is_flipped else op(x, constant)

    def batch_norm(self, x):
        statistics = (self.weights(x.shape[-1], low=0.5) for _ in range(4))
        return self.ops.FusedBatchNormV3(x, *statistics, is_training=False).y

    def activation(self, x):
        swish = lambda x: x * self.ops.Sigmoid(x)  # noqa: E731
        return self.pick([self.ops.Relu, self.ops.Relu6, self.ops.Tanh, swish])(x)

    def called(self, x):
        inner = tfc.Graph()
        argument = inner.ops.Placeholder(tfc.float32)
        function = inner.to_function("halve", argument, inner.ops.Identity(argument * 0.5))
        (y,) = self.ops.PartitionedCall([x], [tfc.float32], function)
        return self.ops.EnsureShape(y, x.shape)

    def image(self, batch_size, side):
        side = self.side or side
        return self.rng.normal(size=(batch_size, side, side, CHANNELS)).astype(np.float32)


class RiskyNet(Net):
    """Also makes NaN and infinities inside, checks its inputs, looks rows up, and attends."""

    def __init__(self, seed):
        super().__init__(seed)
        ops, (scores, hidden) = self.ops, self.outputs
        self.ids = ops.Placeholder(tfc.int32, [None, 4])
        ids = self.pick([self.same, self.divided, self.checked])(self.ids)
        self.outputs = [scores, hidden, self.attention(ops.GatherV2(self.weights(5, 128), ids, 0))]

    def window(self, op, x, outputs):
        if self.rng.random() < 0.4:
            x = self.pick([self.normalized, self.rooted, self.exponential, self.pooled])(x)
        return super().window(op, x, outputs)

    def normalized(self, x):
        return x / self.ops.Max(self.ops.Abs(x), [1, 2, 3], keep_dims=True)

    def rooted(self, x):
        return self.ops.Sqrt(self.ops.Square(x) + self.weights(low=0.5))

    def exponential(self, x):
        return self.ops.Log(self.ops.Exp(self.ops.Minimum(x, np.float32(50))))

    def pooled(self, x):
        op = self.pick([self.ops.MaxPool, self.ops.AvgPool])
        return op(x, [1, 2, 2, 1], [1] * 4, "SAME")

    def same(self, ids):
        return ids

    def biased(self, x):
        return self.ops.BiasAdd(x, self.weights(x.shape[-1]))

    def divided(self, ids):
        return self.ops.FloorDiv(np.int32(4), ids)

    def checked(self, ids):
        check = self.ops.GatherV2(np.float32([0, 0, 0]), ids, 0)
        return self.ops.Identity(ids, control_inputs=[check])

    def attention(self, tokens):
        ops, flipped = self.ops, bool(self.rng.integers(2))
        rows = ops.MatMul(ops.Reshape(tokens, [-1, 128]), self.weights(128, 128), False, flipped)
        rows = self.pick([self.same, self.affine, self.biased])(rows)
        keys = ops.Reshape(ops.Tanh(rows * 0.1), [-1, 4, 128])
        if self.rng.random() < 0.5:
            likeness = ops.BatchMatMulV2(tokens, keys, adj_y=True)
        else:
            likeness = ops.Einsum([tokens, keys], "bqd,bkd->bqk")
        return ops.BatchMatMulV2(ops.Softmax(likeness), tokens)
