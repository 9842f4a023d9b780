import pytest

from spotatlas.engine.schedule import Schedule


def follow(window_losses, **settings):
    schedule = Schedule(**settings)
    while window := schedule.next_window():
        schedule.accept(window, {window.stop: window_losses[min(len(schedule.losses), len(window_losses) - 1)]})
    return schedule


@pytest.mark.parametrize(
    ("window_losses", "steps", "converged"),
    [
        ([1000], 750, True),
        ([1500, 1400, 1300, 1200, 1100, 1001, 1000], 1200, True),
        ([1500, 1400, 1300, 1200, 1201, *range(1100, 1000, -1)], 2400, False),  # one flat window on a slope
    ],
)
def test_the_fit_is_three_times_as_long_as_the_loss_took_to_level_off(window_losses, steps, converged):
    schedule = follow(window_losses)
    assert (schedule.step, schedule.converged) == (steps, converged)


def test_a_higher_max_steps_lets_a_hard_fit_go_on():
    assert follow(list(range(1100, 1070, -1)), max_steps=9000).step == 4650


def test_a_finite_blow_up_is_not_sound():
    schedule = follow([2000, 1000])
    assert schedule.is_sound({1: 1050.0})
    assert not schedule.is_sound({1: 1200.0})


def test_samples_grow_while_they_add_more_noise_than_the_draw():
    schedule = Schedule()
    for noise in (5, 5, 1.5, 1.5):
        window = schedule.next_window()
        schedule.accept(window, {window.stop: 1000}, noise)
    assert schedule.sample_multiple == 4

    for noise in (0.9, 4, 0.9):
        window = schedule.next_window()
        schedule.accept(window, {window.stop: 1000}, noise)
    assert schedule.sample_multiple == 4


@pytest.mark.parametrize(("exact_gain", "hold"), [(0, 250), (2, None)])
def test_sampled_losses_end_the_first_phase_only_if_the_exact_ones_agree(exact_gain, hold):
    schedule = Schedule()
    for number in range(5):
        window = schedule.next_window()
        schedule.accept(window, dict.fromkeys(window, 1000) | {window.stop: 1000 - exact_gain * number}, noise=0.3)
    assert schedule.hold == hold
