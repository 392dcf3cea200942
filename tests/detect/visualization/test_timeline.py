from detect.video.events import Event
from detect.visualization.timeline import plot_timeline


def test_each_bar_is_in_the_row_of_its_class():
    events = [Event("cup", 1, 3, 0.5), Event("phone", 4, 9, 1.0)]
    [axes] = plot_timeline(events, ["phone", "face", "cup"], 10).axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    bars = {names[round(bar.get_y())]: (bar.get_x(), bar.get_width()) for bar in axes.patches}
    assert bars == {"cup": (1, 2), "phone": (4, 5)}
