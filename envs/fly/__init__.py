"""The fruit fly: FlyGym's NeuroMechFly body in MuJoCo."""
