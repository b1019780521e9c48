"""The fast path, batched and not, against the plain simulator in tests/naive."""

from naive.comparison import GOSSIP, SERVER, cases, compare, compressed, method

BATCH_NORM = {"model.norm": "batch"}
MOMENTUM = {"train.momentum": 0.8, "train.lr": 0.05, "train.weight_decay": 0.02}
ADAM = {"train.optimizer": "adam", "train.lr": 0.02}
LATENCY = {"link.latency": {"uniform": [0, 1.5]}}
REORDERED = {"link.jitter": 2.5}
CLOCKS = {"nodes.clock_offset": {"uniform": [-2, 2]}, "nodes.clock_drift": {"uniform": [-0.2, 0.2]}}
TIED = {"nodes.period": [1, 1, 2, 1, 0.5]}
TOGETHER = TIED | {"ties": "together"}
SYMMETRIC = {
    "topology": {"kind": "inline", "directed": False, "links": [[0, 1], [0, 2], [0, 3], [3, 4], [1, 3]]}
}
COMPLETE = {"topology": {"kind": "complete", "nodes": 5}}
FEW_CHUNKS = {"channel.chunk_bytes": 256}
EMPTY_SHARDS = {"data.partition": {"kind": "dirichlet", "alpha": 0.02}}
IMAGES = {"data.dataset.image": [2, 8, 8], "channel.chunk_bytes": 1400, "duration": 3, "train.lr": 0.05}


def sapef(**options):
    return {"kind": "sapef", **options}


@cases(
    batch_norm_nesterov=BATCH_NORM | MOMENTUM | {"train.nesterov": True, "train.clip": 0.7},
    batches_of_one_row=BATCH_NORM | {"train.batch_size": 13},
    adam=ADAM | {"model.norm": "layer", "train.weight_decay": 0.01, "train.betas": [0.8, 0.9]},
    adam_cosine=ADAM | {"train.schedule": {"kind": "cosine", "warmup": 2, "final_lr": 0.002}},
    linear_schedule=MOMENTUM | {"train.schedule": {"kind": "linear", "final_lr": 0.01}},
    step_schedule=TIED | {"train.schedule": {"kind": "step", "every": 2, "factor": 0.5}},
    dropout={"model.dropout": 0.3},
    dropout_batch_norm=BATCH_NORM | {"model.dropout": 0.3},
    augmentation=IMAGES | {"data.augment": ["crop", "flip"], "model": "linear"},
    convolutions=IMAGES | {"model": "lenet", "data.augment": "flip"},
    wide=IMAGES | {"model.hidden": [1100], "train.batch_size": 16, "topology.nodes": 3, "train.lr": 0.01},
    nodes_without_data=EMPTY_SHARDS | BATCH_NORM | MOMENTUM,
    independent_models={"model.init": "independent"},
    smaller_than_a_chunk={"channel.chunk_bytes": 1400},
    regression={"data": {"dataset": {"kind": "quadratic", "dimension": 40}}, "model": "vector"},
)
def test_local_training(overrides):
    assert compare(GOSSIP, overrides).traced


@cases(
    dflaa=method("dflaa", tau=0.7, beta=0.4, c_min=0.5, q_floor=0.6) | LATENCY | CLOCKS,
    dflaa_stamps=method("dflaa", age="timestamp", tau=1, max_age=3) | LATENCY | CLOCKS,
    dflaa_absolute=method("dflaa", relative=False, tau=1, max_age=0.7) | REORDERED,
    dflaa_no_ipw=method("dflaa", ipw=False, fill="current") | TIED,
    dflaa_no_aoi=method("dflaa", aoi=False, fill="zero") | BATCH_NORM,
    dflaa_together=TOGETHER | FEW_CHUNKS,
    dflaa_latency_of_a_period=TIED | {"link.latency": 1},
    balanced=method("balanced", kappa=5, aoi=True) | BATCH_NORM | LATENCY,
    balanced_relays=method("balanced") | EMPTY_SHARDS | TOGETHER,
    balanced_offers_alone=method("balanced", kappa=0) | REORDERED,
    soft_dsgd=method("soft_dsgd", fill="current") | TOGETHER,
    soft_dsgd_optimal=method("soft_dsgd", weights="optimal") | SYMMETRIC,
    fixed_mix=method("fixed_mix", self_weight=0.3) | BATCH_NORM,
    ad_psgd=method("ad_psgd") | LATENCY,
    fedavg=method("fedavg") | FEW_CHUNKS,
    local=method("local"),
    swift=method("swift") | SYMMETRIC | BATCH_NORM | MOMENTUM,
    swift_skipping=method("swift", skip=1, max_age=0.9) | REORDERED | FEW_CHUNKS,
    swift_together=method("swift") | TOGETHER | EMPTY_SHARDS,
    push_sum=method("push_sum") | BATCH_NORM | {"train.lr": 0.01, "channel.loss": 0.1},
    push_sum_together=method("push_sum") | TOGETHER | EMPTY_SHARDS | {"train.lr": 0.01, "channel.loss": 0},
    push_sum_scaled=method("push_sum_scaled") | REORDERED | BATCH_NORM | MOMENTUM,
    robust_push_sum=method("robust_push_sum") | BATCH_NORM | MOMENTUM,
    robust_push_sum_reordered=method("robust_push_sum") | REORDERED | FEW_CHUNKS,
    median=method("median", max_age=0.8) | COMPLETE | BATCH_NORM,
    trimmed_mean=method("trimmed_mean", trim=1) | COMPLETE | LATENCY,
    trimmed_mean_default=method("trimmed_mean") | COMPLETE,
    clipped_gossip=method("clipped_gossip", radius=0.2) | BATCH_NORM | TOGETHER,
    clipped_gossip_default=method("clipped_gossip") | COMPLETE,
)
def test_dense_gossip(overrides):
    compare(GOSSIP, overrides)


@cases(
    sapef=compressed("topk", ratio=0.2) | method("dflaa", beta=0.4, c_min=0.4) | BATCH_NORM | LATENCY,
    lost_messages=compressed("topk", "ef") | method("dflaa", beta=0.4, max_age=0.6) | FEW_CHUNKS,
    leak=compressed("topk", sapef(residual="leak", alpha={"cosine": [0.9, 0.2]})) | method("soft_dsgd"),
    saef=compressed("topk", "saef") | method("fixed_mix", self_weight=0.7) | TOGETHER | MOMENTUM,
    no_feedback=compressed("topk", "none") | method("fedavg") | EMPTY_SHARDS,
    randk=compressed("randk", sapef(alpha={"linear": [0, 1]}), ratio=0.3) | method("ad_psgd") | ADAM,
    balanced=compressed("topk", ratio=0.2) | method("balanced") | BATCH_NORM | LATENCY,
    ratio_one=compressed("topk", ratio=1) | {"model.init": "independent"},
    local=compressed("randk") | method("local"),
    median=compressed("randk", ratio=0.5) | method("median") | COMPLETE | BATCH_NORM,
    trimmed_mean=compressed("randk", ratio=0.7) | method("trimmed_mean", trim=1) | COMPLETE,
    clipped_gossip=compressed("topk", ratio=0.3) | method("clipped_gossip", radius=0.1) | TIED,
    choco=method("choco", gamma=0.6) | BATCH_NORM | {"model.init": "independent"},
    choco_topk=method("choco", gamma=0.3) | compressed("topk") | SYMMETRIC | BATCH_NORM | REORDERED,
    choco_randk=method("choco", gamma=0.3) | compressed("randk") | TOGETHER,
    choco_sign=method("choco", gamma=0.3) | compressed("sign") | BATCH_NORM | {"channel.chunk_bytes": 16},
    choco_qsgd=method("choco", gamma=0.3) | compressed("qsgd", levels=3) | LATENCY,
)
def test_compressed_gossip(overrides):
    compare(GOSSIP, overrides)


@cases(
    dense=BATCH_NORM | MOMENTUM | {"server.lr": 1.4, "train.schedule": {"kind": "cosine", "warmup": 2}},
    dense_adam=ADAM | EMPTY_SHARDS | LATENCY | {"model.dropout": 0.2},
    sapef=compressed("topk") | BATCH_NORM | MOMENTUM | {"server.lr": 0.7},
    leak=compressed("topk", sapef(residual="leak", alpha={"linear": [0.9, 0.3]})) | EMPTY_SHARDS,
    senders=compressed("topk", "ef") | method("fedavg", average="senders"),
    randk=compressed("randk", "saef", ratio=0.3) | FEW_CHUNKS,
    sign=compressed("sign") | BATCH_NORM | {"channel.chunk_bytes": 16},
    qsgd=compressed("qsgd", "ef", levels=4),
    qsgd_unbiased=compressed("qsgd", "none", levels=2),
    cser=method("cser", reset_every=2, reset_ratio=0.3) | compressed("topk") | BATCH_NORM | MOMENTUM,
    cser_randk=method("cser") | compressed("randk") | EMPTY_SHARDS | {"server.lr": 1.3},
    cser_sign=method("cser", reset_every=3) | compressed("sign"),
    cser_dense=method("cser", reset_every=2) | BATCH_NORM,
    scaffold=method("scaffold") | BATCH_NORM | MOMENTUM | {"server.lr": 1.2, "train.clip": 0.7},
    scaffold_adam=method("scaffold") | ADAM | EMPTY_SHARDS,
    scafcom=method("scafcom") | compressed("topk", ratio=0.3) | BATCH_NORM | MOMENTUM,
    scafcom_qsgd=method("scafcom", beta=0.6) | compressed("qsgd", levels=4) | {"train.schedule": "linear"},
)
def test_server(overrides):
    compare(SERVER, overrides)


@cases(
    sign_flip={"attack": {"kind": "sign_flip", "scale": 2}} | method("median") | BATCH_NORM,
    gaussian={"attack": {"kind": "gaussian", "sigma": 0.1}} | method("robust_push_sum"),
    label_flip={"attack": {"kind": "label_flip", "share": 0.4}} | method("swift") | TIED,
    alie={"attack": {"kind": "alie", "z": 1.5}} | method("trimmed_mean", trim=1) | COMPLETE,
    sparse={"attack": "sign_flip"} | compressed("topk"),
    choco={"attack": "sign_flip"} | method("choco", gamma=0.3) | compressed("topk"),
)
def test_attacks_in_gossip(overrides):
    compare(GOSSIP, overrides)


@cases(dense={}, sparse=compressed("topk"), scaffold=method("scaffold"))
def test_attacks_on_a_server(overrides):
    compare(SERVER, overrides | {"attack": {"kind": "gaussian", "sigma": 0.1}})
