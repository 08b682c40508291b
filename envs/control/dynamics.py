"""Scales the physical constants of a control task. The agent observes none of them.

A site has a position in [-1, 1]. A constant with the range R is multiplied by
R ** (heterogeneity * position), so a heterogeneity of 0 leaves Gymnasium's task as it is.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from envs.common.errors import InputError

POLE_LENGTH_RANGE = 4.0
LINK_LENGTH_RANGE = 2.0
PENDULUM_GRAVITY_RANGE = 2.0
LANDER_GRAVITY_RANGE = 1.4  # the main engine must still be able to brake
MASS_RANGE, FRICTION_RANGE = 2.0, 2.0
MAX_WIND_POWER, MAX_TURBULENCE_POWER = 20.0, 2.0  # the most that Gymnasium recommends


def compute_site_position(index: int, site_count: int) -> float:
    """The midpoint of the site's part of [-1, 1], so any number of sites has the mean 0."""
    return (2 * index + 1) / site_count - 1


def _scale_cart_pole(env: Any, heterogeneity: float, position: float) -> None:
    env.length *= POLE_LENGTH_RANGE ** (heterogeneity * position)
    env.polemass_length = env.masspole * env.length


def _scale_acrobot(env: Any, heterogeneity: float, position: float) -> None:
    factor = LINK_LENGTH_RANGE ** (heterogeneity * position)
    for name in ("LINK_LENGTH_1", "LINK_LENGTH_2", "LINK_COM_POS_1", "LINK_COM_POS_2"):
        setattr(env, name, factor * getattr(env, name))
    env.LINK_MOI *= factor**2


def _scale_pendulum(env: Any, heterogeneity: float, position: float) -> None:
    env.g *= PENDULUM_GRAVITY_RANGE ** (heterogeneity * position)


def _scale_lunar_lander(env: Any, heterogeneity: float, position: float) -> None:
    """The wind grows from none at position -1. It is added to any that the task already has."""
    env.gravity *= LANDER_GRAVITY_RANGE ** (heterogeneity * position)
    if strength := heterogeneity * (position + 1) / 2:
        env.wind_power = env.enable_wind * env.wind_power + strength * MAX_WIND_POWER
        env.turbulence_power = (
            env.enable_wind * env.turbulence_power + strength * MAX_TURBULENCE_POWER
        )
        env.enable_wind = True


def _scale_mujoco_model(env: Any, heterogeneity: float, position: float) -> None:
    """A heavier robot also has less sliding friction."""
    import mujoco  # an optional extra

    exponent = heterogeneity * position
    env.model.body_mass[:] *= MASS_RANGE**exponent
    env.model.body_inertia[:] *= MASS_RANGE**exponent
    env.model.geom_friction[:, 0] *= FRICTION_RANGE**-exponent
    mujoco.mj_setConst(env.model, env.data)  # the solver's constants depend on the masses


SCALING_FUNCTIONS: dict[str, Callable[[Any, float, float], None]] = {
    "CartPole-v1": _scale_cart_pole,
    "Acrobot-v1": _scale_acrobot,
    "Pendulum-v1": _scale_pendulum,
    "LunarLander-v3": _scale_lunar_lander,
    "Hopper-v5": _scale_mujoco_model,
    "HalfCheetah-v5": _scale_mujoco_model,
}


def require_scalable_task(env_id: str | None) -> None:
    if env_id not in SCALING_FUNCTIONS:
        raise InputError(
            f"heterogeneity requires env.id to be one of {', '.join(SCALING_FUNCTIONS)} "
            f"(got {env_id}); use per_site for any other environment"
        )


class ScaledDynamics(gym.Wrapper[Any, Any, Any, Any]):
    """The task of the site at `position`."""

    def __init__(self, env: gym.Env[Any, Any], heterogeneity: float, position: float) -> None:
        super().__init__(env)
        task = env.unwrapped
        require_scalable_task(env_id := task.spec.id if task.spec else None)
        SCALING_FUNCTIONS[str(env_id)](task, heterogeneity, position)
