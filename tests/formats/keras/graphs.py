"""Functional models built with real Keras. Each builder takes the package and its operations."""

import numpy as np


def operations_of(keras):
    """`keras.ops`, or the same functions of TensorFlow for tf-keras."""
    if hasattr(keras, "ops"):
        return keras.ops
    from types import SimpleNamespace

    import tensorflow as tf

    same = "expand_dims squeeze reshape transpose stack cast not_equal square sqrt exp tanh maximum"
    renamed = {
        "mean": tf.reduce_mean,
        "sum": tf.reduce_sum,
        "max": tf.reduce_max,
        "log": tf.math.log,
    }
    others = {"concatenate": tf.concat, "clip": tf.clip_by_value, "softmax": tf.nn.softmax}
    return SimpleNamespace(
        **{name: getattr(tf, name) for name in same.split()}, **renamed, **others
    )


def words(keras, name="words", masked=True):
    tokens = keras.Input((5,), name=name)
    return tokens, keras.layers.Embedding(7, 4, mask_zero=masked)(tokens)


def several_inputs_and_outputs(keras, layers, ops):
    (tokens, embedded), tags = words(keras), keras.Input((3,), name="tags")
    joined = layers.Concatenate()([layers.LSTM(3)(embedded), tags])
    return keras.Model([tokens, tags], [layers.Dense(1)(joined), layers.Dense(4, "tanh")(joined)])


def outputs_in_a_dict(keras, layers, ops):
    x = keras.Input((3,))
    hidden = layers.Dense(4, "tanh")(x)
    return keras.Model(x, {"size": layers.Dense(2)(hidden), "age": layers.Dense(2)(hidden)})


def shared_layers(keras, layers, ops):
    a, b, shared = keras.Input((4,)), keras.Input((4,)), layers.Dense(4, "tanh")
    twice = shared(layers.Dense(4)(shared(a)))
    return keras.Model(
        [a, b], layers.Dense(2)(layers.Maximum()([twice, layers.Dense(4)(shared(b))]))
    )


def a_shared_model(keras, layers, ops):
    x = keras.Input((4, 2))
    tower = keras.Model(x, layers.BatchNormalization()(layers.GRU(3)(x)))
    a, b = keras.Input((4, 2)), keras.Input((4, 2))
    return keras.Model(
        [a, b], [layers.Dot(1)([tower(a), first := tower(b)]), layers.Dense(1)(first)]
    )


def a_nested_model_with_two_ends(keras, layers, ops):
    a, b = keras.Input((3,)), keras.Input((2,))
    inner = keras.Model([a, b], [layers.Dense(3)(layers.Concatenate()([a, b])), layers.Dense(3)(b)])
    x = keras.Input((3,))
    return keras.Model(x, layers.Subtract()(inner([x, layers.Dense(2)(x)])))


def a_base_that_always_predicts(keras, layers, ops):
    inner = keras.Input((3,))
    base = keras.Model(
        inner, layers.Dropout(0.5)(layers.BatchNormalization()(layers.Dense(4)(inner)))
    )
    x = keras.Input((3,))
    return keras.Model(x, layers.Dense(2)(base(x, training=False)))


def encoder_and_decoder(keras, layers, ops):
    (source, embedded), target = words(keras), keras.Input((4, 2))
    _, *states = layers.LSTM(3, return_state=True)(embedded)
    decoded = layers.LSTM(3, return_sequences=True)(target, initial_state=states)
    return keras.Model([source, target], layers.Dense(2)(decoded))


def states_of_both_directions(keras, layers, ops):
    tokens, embedded = words(keras)
    both = layers.Bidirectional(layers.GRU(3, return_sequences=True, return_state=True))
    plain = keras.Input((5, 2))
    sequence, *states = both(plain)
    return keras.Model(
        [tokens, plain], [sequence, layers.Add()([*states, layers.GRU(3)(embedded)])]
    )


def masked_sequences(keras, layers, ops):
    tokens, x = words(keras)
    x = layers.LSTM(3, return_sequences=True, go_backwards=True)(layers.Dense(3)(x))
    x = layers.BatchNormalization()(layers.GRU(3, return_sequences=True)(x))
    return keras.Model(tokens, layers.Dense(2)(layers.GlobalAveragePooling1D()(x)))


def a_mask_beside_initial_states(keras, layers, ops):
    (tokens, x), state = words(keras), keras.Input((2,), name="state")
    one_way = layers.GRU(2)(x, initial_state=state)
    both_ways = layers.Bidirectional(layers.SimpleRNN(2))(x, initial_state=[state, one_way])
    return keras.Model([tokens, state], both_ways)


def a_masked_output(keras, layers, ops):
    tokens, x = words(keras)
    return keras.Model(tokens, layers.Dense(2)(layers.SimpleRNN(3, return_sequences=True)(x)))


def a_mask_that_reaches_the_loss(keras, layers, ops):
    tokens, x = words(keras)
    return keras.Model(tokens, layers.Dense(2)(layers.BatchNormalization()(x)))


def masks_through_both_directions(keras, layers, ops):
    tokens, x = words(keras)
    x = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(x)
    return keras.Model(
        tokens, layers.Bidirectional(layers.GRU(2))(layers.TimeDistributed(layers.Dense(2))(x))
    )


def masks_that_join(keras, layers, ops):
    (a, first), (b, second) = words(keras, "a"), words(keras, "b")
    merged = [
        kind()([first, second])
        for kind in (layers.Add, layers.Multiply, layers.Minimum, layers.Concatenate)
    ]
    merged.append(layers.Concatenate(axis=1)([first, second]))
    return keras.Model([a, b], layers.Concatenate()([layers.GRU(2)(each) for each in merged]))


def padding_by_value(keras, layers, ops):
    tokens = keras.Input((5,), name="words")
    x = layers.Masking()(layers.Reshape((5, 1))(tokens))
    return keras.Model(tokens, layers.LSTM(2)(x))


def a_given_mask(keras, layers, ops):
    tokens, x = words(keras, masked=False)
    return keras.Model(tokens, layers.LSTM(2)(x, mask=ops.not_equal(tokens, 0)))


def a_transformer_block(keras, layers, ops):
    x = keras.Input((5, 4))
    y = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True))
    return keras.Model(x, layers.Dense(2)(layers.GlobalAveragePooling1D()(y + layers.Dense(4)(y))))


def attention_to_another_sequence(keras, layers, ops):
    x, mask = keras.Input((3, 4)), keras.Input((3, 5), name="flags", dtype="bool")
    memory = keras.Input((5, 2))
    attention = layers.MultiHeadAttention(2, 3, value_dim=5, output_shape=2, use_bias=False)
    value, key = layers.Dense(2)(memory), layers.Dense(2)(memory)
    outputs = attention(x, value, key, attention_mask=mask, return_attention_scores=True)
    return keras.Model([x, memory, mask], [layers.Flatten()(each) for each in outputs])


def masked_attention(keras, layers, ops):
    tokens, x = words(keras)
    attended = layers.MultiHeadAttention(2, 3)(x, x)
    pooled = [
        layers.GlobalAveragePooling1D()(each)
        for each in (attended, x + attended, layers.Add()([x, attended]))
    ]
    return keras.Model(tokens, layers.Concatenate()(pooled))


def masked_dot_attention(keras, layers, ops):
    (a, query), (b, value) = words(keras, "a"), words(keras, "b")
    return keras.Model([a, b], layers.Flatten()(layers.Attention()([query, value])))


def a_model_at_each_step(keras, layers, ops):
    frame = keras.Sequential(
        [
            keras.Input((4, 4, 1)),
            layers.Conv2D(2, 3, activation="tanh"),
            layers.Flatten(),
            layers.Dense(3),
        ]
    )
    x = keras.Input((3, 4, 4, 1))
    return keras.Model(x, layers.LSTM(2)(layers.TimeDistributed(frame)(x)))


def arithmetic_that_layers_can_do(keras, layers, ops):
    x = keras.Input((2, 3))
    y = layers.Dense(3)(x / 255 * np.array([90.0, 200, 300], "float32"))
    y = ops.tanh(1 - y) * y - ops.maximum(-y, x)
    y = ops.reshape(
        ops.transpose(ops.concatenate([y, ops.softmax(y)], axis=1), (0, 2, 1)), (-1, 12)
    )
    return keras.Model(x, ops.cast(y, "float32"))


def other_arithmetic(keras, layers, ops):
    x = keras.Input((4, 3))
    y = layers.Dense(3)(x)
    size = ops.sqrt(ops.sum(ops.square(y), axis=-1, keepdims=True) + 1)
    y = ops.clip(y / size, -0.5, 0.6) + 2 / (abs(y) + 1) + ops.log(size) ** 2
    parts = [y[:, -1], ops.mean(y[:, :, ::-1], axis=1), ops.max(y[:, 1:3], axis=1)]
    return keras.Model(x, ops.squeeze(ops.expand_dims(ops.stack(parts, axis=-1), 1), 1))


GRAPHS = [
    several_inputs_and_outputs,
    outputs_in_a_dict,
    shared_layers,
    a_shared_model,
    a_nested_model_with_two_ends,
    a_base_that_always_predicts,
    encoder_and_decoder,
    states_of_both_directions,
    masked_sequences,
    a_mask_beside_initial_states,
    a_masked_output,
    a_mask_that_reaches_the_loss,
    masks_through_both_directions,
    masks_that_join,
    padding_by_value,
    a_given_mask,
    a_transformer_block,
    attention_to_another_sequence,
    masked_attention,
    masked_dot_attention,
    a_model_at_each_step,
    arithmetic_that_layers_can_do,
    other_arithmetic,
]


def random_sequence_graph(seed):
    """Shared layers and branches of equal shapes, which only the right order loads right."""

    def build(keras, layers, ops):
        random, starts = np.random.default_rng(seed), [keras.Input((4, 3)) for _ in range(2)]
        kinds = [
            lambda: layers.Dense(3, "tanh"),
            lambda: layers.GRU(3, return_sequences=True),
            lambda: layers.SeparableConv1D(3, 2, padding="same"),
        ]
        tensors, made = list(starts), []
        for _ in range(random.integers(8, 14)):
            first, second = (tensors[i] for i in random.integers(len(tensors), size=2))
            if (choice := random.integers(7)) < 3 or not made:
                made.append(kinds[choice % 3]())
                tensors.append(made[-1](first))
            elif choice < 5:
                tensors.append(made[random.integers(len(made))](first))
            elif choice == 5 or seed % 2:
                tensors.append(first + second)
            else:
                tensors.append(layers.MultiHeadAttention(1, 2)(first, second))
        ends = [tensors[i] for i in random.permutation(len(tensors))]
        halves = ends[::2], ends[1::2]
        return keras.Model(starts, [layers.Dense(2)(layers.Average()(half)) for half in halves])

    build.__name__ = f"random_{seed}"
    return build


def inputs_for(model, rows, seed):
    """Words have padding before, after and between them."""
    random, arrays = np.random.default_rng(seed), []
    for given in model.inputs:
        values = random.normal(size=(rows, *given.shape[1:]))
        if tuple(given.shape[1:]) == (5,):
            values = random.integers(1, 7, values.shape) * (values > -0.3)
            values[:, 2] = 3
        arrays.append((values > 0) if "flags" in given.name else values.astype("float32"))
    return arrays
