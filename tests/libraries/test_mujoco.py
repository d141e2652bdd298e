"""Which of MuJoCo's pictures are drawn, with a stand-in for the library."""

from support import simulate, write

MUJOCO = """
    drawn = []
    class mjtRndFlag: mjRND_SEGMENT = 0
    def mjr_render(viewport, scn, con): drawn.append(viewport.width)
    def mjr_readPixels(rgb, depth, viewport, con): pass
"""
SCRIPT = """
    from types import SimpleNamespace
    import mujoco

    def film(width, depth=None, segments=False):
        viewport = SimpleNamespace(width=width, height=width)
        for _ in range(300):
            mujoco.mjr_render(viewport=viewport, scn=SimpleNamespace(flags=[segments]), con=None)
            mujoco.mjr_readPixels([], depth, viewport, None)
        return mujoco.drawn.count(width)

    print("drawn", film(84), film(256), film(64, segments=True), film(128, depth=[]))
"""


def test_colour_pictures_repeat_and_those_that_give_sizes_are_drawn(tmp_path):
    write(tmp_path / "mujoco.py", MUJOCO)
    run = simulate(tmp_path, SCRIPT, "--full")
    assert "drawn 11 11 300 300" in run.stdout, run
