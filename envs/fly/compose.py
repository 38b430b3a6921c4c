"""Composes the fly's MuJoCo models with FlyGym."""

import math
from typing import Any

from creaturegym.envs.fly.ground import Ground
from creaturegym.envs.opengl import prepare_mujoco_import
from creaturegym.layouts import fly as layout
from creaturegym.layouts.lean_fly import compute_joint_ranges

prepare_mujoco_import("fly", "flygym")

import mujoco as mujoco  # noqa: E402  (re-exported, so that importers pass the check above)

FLY_NAME = "fly"
SPAWN_POSITION = (0, 0, 0.7)  # mm
PAPER_GAIN = 50.0

# The lean body's collision shapes, in mm. The foot was fitted to match the gait of FlyGym's fly.
FOOT_OFFSET = (0, 0, -0.03)  # in the frame of the last tarsus
FOOT_RADIUS = 0.03
TARSUS_BEND = math.radians(-5)  # of each welded joint: its rest angle in FlyGym's fly
ANKLE_RADIUS = 0.03
KNEE_RADIUS = 0.045
# (center, radius) pairs
TRUNK_SPHERES = (((-0.45, 0, -0.02), 0.45), ((0.23, 0, 0.04), 0.3), ((-1.7, 0, -0.2), 0.33))
ARENA_BYTES = 2**20


def _add_to_world(fly: Any, world: Any = None) -> Any:
    """Add a FlyGym fly to a FlyGym `world` (by default a flat one), and return the world."""
    from flygym import anatomy, compose
    from flygym.utils.math import Rotation3D

    fly.colorize()
    fly.add_tracking_camera()
    world = world or compose.FlatGroundWorld()
    contacts = anatomy.ContactBodiesPreset.LEGS_THORAX_ABDOMEN_HEAD
    upright = Rotation3D("quat", (1, 0, 0, 0))
    world.add_fly(fly, SPAWN_POSITION, upright, bodysegs_with_ground_contact=contacts)
    return world


def build_paper_world() -> Any:
    """Build a FlyGym world with the paper's body on flat ground."""
    from flygym import anatomy, compose

    order = anatomy.AxisOrder.YAW_PITCH_ROLL
    pose = compose.KinematicPosePreset.NEUTRAL.get_pose_by_axis_order(order)
    skeleton = anatomy.Skeleton(axis_order=order, joint_preset=anatomy.JointPreset.ALL_BIOLOGICAL)
    fly = compose.NeuroMechFly(name=FLY_NAME)
    fly.add_joints(skeleton, neutral_pose=pose)
    fly.add_actuators(
        skeleton.get_actuated_dofs_from_preset(anatomy.ActuatedDOFPreset.LEGS_ACTIVE_ONLY),
        compose.ActuatorType.POSITION,
        neutral_input=pose,
        kp=PAPER_GAIN,
        ctrlrange=(-layout.ANGLE_PER_ACTION, layout.ANGLE_PER_ACTION),
    )
    return _add_to_world(fly)


def build_flygym_world(world: Any = None) -> Any:
    """Add FlyGym's walking fly, without adhesion, to a FlyGym `world` (by default a flat one)."""
    from flygym_demo.complex_terrain.common import make_locomotion_fly

    return _add_to_world(make_locomotion_fly(FLY_NAME, add_adhesion=False), world)


def build_flygym_spec() -> Any:
    """Build the walking fly's `MjSpec`, with foot sites and the muscles' control ranges."""
    spec = build_flygym_world().mjcf_root
    for site in list(spec.sites):
        spec.delete(site)
    for leg in layout.LEGS:
        spec.body(f"{FLY_NAME}/{leg}_tarsus5").add_site(name=leg, pos=FOOT_OFFSET, group=5)
    for actuator, center, joint_range in zip(spec.actuators, *compute_joint_ranges(), strict=True):
        actuator.ctrlrange = center - joint_range, center + joint_range
        actuator.ctrllimited = mujoco.mjtLimited.mjLIMITED_FALSE
    return spec


def build_lean_spec(timestep: float, ground: Ground) -> Any:
    """Build the lean body's `MjSpec`: the walking fly, simplified to be stable at `timestep` s."""
    spec = build_flygym_spec()
    full_model = spec.copy().compile()
    contact = spec.pairs[0]
    friction = contact.friction[1:4].copy()
    impedance = contact.solimp.copy()
    margin = contact.margin
    for element in (*spec.pairs, *spec.sensors, *spec.keys, *spec.geoms, *spec.meshes):
        spec.delete(element)
    for element in (*spec.materials, *spec.textures, *spec.cameras):
        spec.delete(element)
    for body in list(spec.body(f"{FLY_NAME}/c_thorax").bodies):
        if not body.joints:  # the thorax's inertia includes the head, the abdomen and the wings
            spec.delete(body)
    for body in spec.bodies[1:]:
        compiled_body = full_model.body(body.name)
        body.mass = compiled_body.mass[0]
        body.inertia = compiled_body.inertia
        body.ipos = compiled_body.ipos
        body.iquat = compiled_body.iquat
        body.explicitinertial = True

    gains = {actuator.target: actuator.gainprm[0] for actuator in spec.actuators}
    for joint in spec.joints[1:]:
        if joint.name in gains:
            # This makes damping and gain implicit, where the contact solver can see them.
            joint.armature += timestep * joint.damping[0] + timestep**2 * gains[joint.name]
        else:
            joint.parent.quat = math.cos(TARSUS_BEND / 2), 0, math.sin(TARSUS_BEND / 2), 0
            spec.delete(joint)

    contact_parameters = {
        "friction": friction,
        "solref": (2 * timestep, 1),
        "solimp": impedance,
        "density": 0,
    }
    _add_ground(
        spec, ground, contact_parameters | {"contype": 0, "conaffinity": 1, "margin": margin}
    )
    _add_shapes(spec, bool(ground.pattern), contact_parameters | {"contype": 1, "conaffinity": 0})

    option = spec.option
    disable_bits = mujoco.mjtDisableBit
    option.timestep = timestep
    option.noslip_iterations = 0
    option.jacobian = mujoco.mjtJacobian.mjJAC_SPARSE
    option.disableflags |= int(disable_bits.mjDSBL_EULERDAMP) | int(disable_bits.mjDSBL_ISLAND)
    spec.compiler.fusestatic = True
    spec.memory = ARENA_BYTES
    return spec


def _add_ground(spec: Any, ground: Ground, contact_parameters: dict[str, Any]) -> None:
    spec.worldbody.add_geom(
        name="floor",
        type=mujoco.mjtGeom.mjGEOM_PLANE,
        size=(0, 0, 1),
        pos=(0, 0, ground.floor),
        **contact_parameters,
    )
    for box in ground.compute_boxes():
        spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX, pos=box[:3], size=box[3:], **contact_parameters
        )


def _add_shapes(spec: Any, is_rough: bool, contact_parameters: dict[str, Any]) -> None:
    """Add the fly's collision shapes. On a plane, a sphere at each segment's end is sufficient."""

    def add_sphere(body: str, center: Any, radius: float) -> None:
        spec.body(f"{FLY_NAME}/{body}").add_geom(
            pos=center, size=(radius, 0, 0), **contact_parameters
        )

    def add_capsule(body: str, end: Any, radius: float) -> None:
        shape = {"type": mujoco.mjtGeom.mjGEOM_CAPSULE, "fromto": (0, 0, 0, *end)}
        spec.body(f"{FLY_NAME}/{body}").add_geom(size=(radius, 0, 0), **shape, **contact_parameters)

    for center, radius in TRUNK_SPHERES:
        add_sphere("c_thorax", center, radius)
    for leg in layout.LEGS:
        if is_rough:
            add_capsule(
                f"{leg}_trochanterfemur", spec.body(f"{FLY_NAME}/{leg}_tibia").pos, KNEE_RADIUS
            )
            add_capsule(f"{leg}_tibia", spec.body(f"{FLY_NAME}/{leg}_tarsus1").pos, ANKLE_RADIUS)
            add_capsule(f"{leg}_tarsus1", _compute_foot_offset(spec, leg), FOOT_RADIUS)
        else:
            add_sphere(f"{leg}_tibia", (0, 0, 0), KNEE_RADIUS)
            add_sphere(f"{leg}_tarsus1", (0, 0, 0), ANKLE_RADIUS)
            add_sphere(f"{leg}_tarsus1", _compute_foot_offset(spec, leg), FOOT_RADIUS)


def _compute_foot_offset(spec: Any, leg: str) -> Any:
    """Return the foot's position in the frame of the first tarsus, in mm, shape (3,)."""
    foot = spec.site(leg).pos.copy()
    for link in (5, 4, 3, 2):
        tarsus = spec.body(f"{FLY_NAME}/{leg}_tarsus{link}")
        mujoco.mju_rotVecQuat(foot, foot.copy(), tarsus.quat)
        foot += tarsus.pos
    return foot
