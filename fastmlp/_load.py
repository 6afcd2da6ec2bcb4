"""Loading of a model file as a `Network` or an estimator."""

from typing import Any

from fastmlp._io.atomic import FilePath
from fastmlp._network import wrap_model
from fastmlp._utils.extras import require_extra


def load(path: FilePath) -> Any:
    """Return the `Network` or the estimator that `save` wrote. No code in the file is run.

    An estimator needs scikit-learn; `Network.load` opens its network without it.

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, foreign, inconsistent or of a newer format.
    """
    from fastmlp._io.model_file import read_model, wrap_load_errors

    model, metadata = read_model(path)
    if "estimator" not in metadata:
        return wrap_model(model)
    with require_extra("sklearn", "Loading an estimator, unlike Network.load,"):
        from fastmlp.estimators._attributes import deserialize_estimator
    with wrap_load_errors(path):
        return deserialize_estimator(wrap_model(model), metadata["estimator"])
