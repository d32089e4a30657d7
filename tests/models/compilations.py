import contextlib

import jax.monitoring


@contextlib.contextmanager
def compilations():
    """Lists the programs that JAX lowers meanwhile, whether or not it then finds them on disk."""
    names = []

    def listen(event, seconds, **about):
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
            names.append(about["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
