# The engines' enum values, keyed by the names that the Python layer uses.

from job cimport *

ACTIVATION_CODES = {
    "identity": IDENTITY,
    "sigmoid": SIGMOID,
    "tanh": TANH,
    "relu": RELU,
    "leaky_relu": LEAKY_RELU,
    "elu": ELU,
    "silu": SILU,
    "gelu": GELU,
    "softplus": SOFTPLUS,
    "sin": SIN,
    "exp": EXP,
    "softmax": SOFTMAX,
    "exact_gelu": EXACT_GELU,
    "log_softmax": LOG_SOFTMAX,
    "logistic": SIGMOID,
}
LOSS_CODES = {
    "squared_error": SQUARED_ERROR,
    "absolute_error": ABSOLUTE_ERROR,
    "huber": HUBER,
    "quantile": QUANTILE,
    "poisson": POISSON,
    "gamma": GAMMA,
    "tweedie": TWEEDIE,
    "cross_entropy": CROSS_ENTROPY,
    "function": CUSTOM_LOSS,
}
PRECISION_CODES = {"full": PRECISION_FULL, "int16": PRECISION_INT16, "int8": PRECISION_INT8}
FEATURE_CODES = {
    "CLIPPED": CLIPPED, "MISSING": MISSING, "RAMP": RAMP, "CATEGORY": CATEGORY, "LINEAR": LINEAR
}
SEGMENT_CODES = {
    "weights": WEIGHTS,
    "biases": BIASES,
    "numeric_embedding": NUMERIC_TABLES,
    "category_embedding": CATEGORY_TABLE,
}
NUMERIC_EMBEDDING_DIM = EMBEDDING_DIM
INT16_GROUP_SIZE = MAX_INT16_TERMS
INT16_MAX_INPUT = MAX_INT16_INPUT


cdef int init_activation(Layer* layer, str name) except -1:
    """Set the activation of `layer`. `name` may include a slope, as in `leaky_relu(0.2)`."""
    slope = name.removeprefix("leaky_relu(").removesuffix(")")
    layer.activation = ACTIVATION_CODES[name] if slope == name else LEAKY_RELU_CUSTOM
    layer.negative_slope = 0 if slope == name else float(slope)
    return 0
