import jax
import jax.numpy as jnp
import pytest

from kappastar.draws.warmup import Schedule
from kappastar.families import Diagonal
from kappastar.numpyro.adaptation import Adaptation, Window


@pytest.mark.parametrize(
    ("diverges", "acceptance"),
    [
        (lambda done, step: False, 0.8),
        (lambda done, step: (done < 50) | (step > 0.5), 0.8),
        (lambda done, step: done % 10 == 0, 0.95),
    ],
)
def test_only_divergences_of_usual_steps_raise_the_target(diverges, acceptance):
    adaptation = Adaptation(
        Schedule(1000, 1),
        [],
        Diagonal(1).unit(),
        "float32",
        gradient_cost=0,
        target_accept_prob=0.8,
    )

    def draw(done, state):
        latest = Window(jnp.zeros(1), jnp.zeros(1), jnp.bool(diverges(done, state.step_size)))
        return adaptation.updated(state, done, latest, jnp.exp(-state.step_size))

    state = jax.lax.fori_loop(0, 1000, draw, adaptation.begun(jnp.float32(1)))
    assert jnp.exp(-state.step_size) == pytest.approx(acceptance, abs=0.02)
