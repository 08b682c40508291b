"""Settings of the agent and of its local training. conf/default.yaml explains each one.

A default here is the behaviour of a stored configuration that lacks the key. New runs take theirs
from conf/.
"""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from envs.common.fields import (
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    Number,
    PositiveFloat,
    PositiveInt,
    Range,
    Settings,
)
from envs.control.dynamics import require_scalable_task
from envs.model.settings import OffloadingSettings

Layers = list[Annotated[PositiveInt, Field(le=4096)]]
DQN_TD3_KINDS = ("hybrid", "dqn", "ddpg")


class GatSettings(Settings):
    embedding: NonNegativeInt
    hidden: PositiveInt
    heads: PositiveInt
    graphs: PositiveInt
    epochs: NonNegativeInt
    frozen: bool = True


class AgentSettings(Settings):
    kind: str
    view: Literal["shared", "flat"]
    order: Literal["round_robin", "shortest_first", "deadline"] = "round_robin"
    candidates: Annotated[PositiveInt, Field(le=64)] = 1
    outlook: bool = False
    link_features: bool = False
    dqn_layers: Layers
    td3_layers: Layers
    cpu_levels: Annotated[list[Annotated[Fraction, Field(gt=0)]], Field(min_length=1)]
    gat: GatSettings
    network: Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")] | None = None
    layers: Layers = [64, 64]
    activation: Literal["relu", "tanh"] = "relu"
    critic_action_scale: PositiveFloat = 1.0
    cnn: bool = False
    normalize_observations: bool = False
    normalize_rewards: bool = False
    site_embedding: Annotated[NonNegativeInt, Field(le=256)] = 0

    @model_validator(mode="after")
    def _check_outlook_order(self) -> AgentSettings:
        if self.outlook and self.order != "round_robin":
            raise ValueError("agent.outlook needs agent.order=round_robin")
        if self.link_features and (self.order == "round_robin" or self.view == "flat"):
            raise ValueError("agent.link_features needs agent.order=deadline or shortest_first")
        return self

    @property
    def is_custom(self) -> bool:
        """Whether `kind` names a user's class."""
        return ":" in self.kind

    @property
    def trains_encoder(self) -> bool:
        """Whether the graph encoder, if the problem has one, is trained and federated."""
        return self.view == "shared" and not (self.gat.frozen or self.is_custom)


class TrainingSettings(Settings):
    episodes: PositiveInt
    updates: NonNegativeInt | Literal["per_step"]
    cycles: PositiveInt
    batch: PositiveInt
    replay: PositiveInt
    dqn_rate: PositiveFloat
    critic_rate: PositiveFloat
    actor_rate: PositiveFloat
    final_rate_factor: Fraction
    gamma: Fraction
    tau: Annotated[Fraction, Field(gt=0)]
    td_steps: PositiveInt
    double: bool
    huber: PositiveFloat | None
    policy_delay: PositiveInt
    epsilon: tuple[Fraction, Fraction]
    noise: tuple[NonNegativeFloat, NonNegativeFloat]
    noise_share: Fraction
    exploration_span: Annotated[Fraction, Field(gt=0)]
    target_noise: NonNegativeFloat
    variety: Fraction
    load_spread: Range[PositiveFloat]
    size_spread: Range[PositiveFloat]
    other_graphs: Fraction = 0.0
    tight_deadlines: Fraction = 0.0
    reward_scale: PositiveFloat
    wait_charge: NonNegativeFloat
    violation_charge: NonNegativeFloat
    steps: Annotated[PositiveInt, Field(le=10_000_000)] | None = None
    envs: Annotated[PositiveInt, Field(le=256)] = 8
    cuda_graph: bool = False
    encoder_rate: PositiveFloat = 0.001
    encoder_interval: PositiveInt = 15
    embedding_interval: PositiveInt | None = 60
    time_budget_s: PositiveFloat | None = None


class PpoSettings(Settings):
    learning_rate: tuple[PositiveFloat, NonNegativeFloat] = (3e-3, 1e-4)
    epochs: PositiveInt = 2
    batch: PositiveInt = 1024
    clip: tuple[PositiveFloat, NonNegativeFloat] = (0.2, 0.2)
    gamma: Fraction = 1.0
    gae_lambda: Fraction = 0.8
    noise: tuple[PositiveFloat, PositiveFloat] = (0.5, 0.2)
    learn_noise: bool = False
    entropy: tuple[NonNegativeFloat, NonNegativeFloat] = (0.0, 0.0)
    value_weight: PositiveFloat = 0.5
    max_gradient_norm: PositiveFloat | None = None
    target_kl: PositiveFloat | None = None


class SacSettings(Settings):
    learning_rate: tuple[PositiveFloat, NonNegativeFloat] = (1e-3, 1e-3)
    alpha: PositiveFloat = 1.0
    alpha_rate: NonNegativeFloat = 1e-3
    target_entropy: Number = -1.0
    policy_delay: PositiveInt = 1


class RefinementSettings(Settings):
    after: NonNegativeInt | None = None
    steps: PositiveInt = 1
    decisions: Annotated[PositiveInt, Field(le=1_000_000)] = 12_000
    copies: Annotated[PositiveInt, Field(ge=2, le=64)] = 4
    step_size: PositiveFloat = 0.08
    temperature: PositiveFloat = 0.08
    noise: NonNegativeFloat = 0.4
    entropy: NonNegativeFloat = 0.0
    damping: PositiveFloat = 0.2
    fade: Fraction = 0.96


class EnvSettings(Settings):
    id: str | None  # None: the offloading model
    kwargs: dict[str, Any]
    wrappers: list[str | dict[str, dict[str, Any]]] = []  # module:Class, with keyword arguments
    heterogeneity: Fraction = 0.0

    @model_validator(mode="after")
    def _check_heterogeneity(self) -> EnvSettings:
        if self.heterogeneity:
            require_scalable_task(self.id)
        return self


class EvaluationSettings(Settings):
    episodes: PositiveInt
    validation_episodes: PositiveInt
    tuning_episodes: PositiveInt
    every: PositiveInt
    seed: NonNegativeInt


class FaultSettings(Settings):
    kind: Literal["sign_flip", "noise", "scaling", "wrong_reward"]
    scale: Annotated[PositiveFloat, Field(le=1e6)] = 1.0

    @model_validator(mode="after")
    def _check_scaling_factor(self) -> FaultSettings:
        if self.kind == "scaling" and self.scale == 1:
            raise ValueError("a scaling fault needs a scale other than 1")
        return self


class LearningSettings(OffloadingSettings):
    """The settings that a run and each of its sites have in common."""

    seed: NonNegativeInt
    rounds: PositiveInt
    reward: str
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
    env: EnvSettings
    agent: AgentSettings
    training: TrainingSettings
    ppo: PpoSettings = PpoSettings()
    sac: SacSettings = SacSettings()
    refinement: RefinementSettings = RefinementSettings()
    evaluation: EvaluationSettings
    hooks: str | None

    @property
    def learning_rounds(self) -> int:
        """The rounds before fine-tuning, which applies only to the built-in DQN and TD3."""
        agent = self.agent
        is_builtin = self.reward == "credit" and agent.kind in DQN_TD3_KINDS and not agent.network
        applies = is_builtin and agent.view == "shared" and not self.env.id
        after = self.refinement.after
        return min(self.rounds, after) if applies and after is not None else self.rounds


class SiteConfig(LearningSettings):
    """All that one site needs to train and to evaluate."""

    index: NonNegativeInt
    sites: PositiveInt
    name: str
    priority: PositiveFloat
    fault: FaultSettings | None = None
