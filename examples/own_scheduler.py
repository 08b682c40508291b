"""Score a scheduling function of your own beside ours: python own_scheduler.py"""

import fedora_flwr


def soonest(decision):
    """The placement that has this task done first, at full speed."""
    place = min(decision.places, key=lambda place: decision.preview(place, 1.0).done_s)
    return place, 1.0


def main(preset=None):
    return fedora_flwr.evaluate(soonest, "heft", "greedy-tuned", preset=preset)


if __name__ == "__main__":
    for result in main():
        print(f"{result['policy']:14}{result['cost']:.4f}")
