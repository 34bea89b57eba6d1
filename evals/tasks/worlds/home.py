"""A smart home: dotted ids, results as lines of text, and errors that are returned, not raised."""

from typing import Any, Literal

from evals.tasks.answers import asks, confirms, picks, refrains, says
from evals.tasks.world import Case, State, World, table

STATE = {
    "devices": table("label room value", {
        "light.hue_0a": ("Ceiling light", "kitchen", "on"),
        "light.hue_1f": ("Counter strip", "kitchen", "on"),
        "light.hue_2c": ("Reading lamp", "bedroom", "on"),
        "switch.plug_7": ("Dehumidifier", "basement", "off"),
        "switch.plug_3": ("Space heater", "study", "off"),
        "switch.plug_9": ("Desk fan", "study", "off"),
        "sensor.th_41": ("Temperature", "bedroom", "19.5 C"),
        "sensor.th_52": ("Temperature", "study", "21.8 C"),
        "sensor.th_66": ("Temperature", "kitchen", "18.2 C"),
        "sensor.rh_12": ("Humidity", "basement", "74 %"),
        "lock.zw_5": ("Back door", "kitchen", "unlocked"),
        "climate.nest_1": ("Thermostat", "hall", 20.0),
    }),
    "kwh": {"switch.plug_7": 14.6, "switch.plug_3": 38.25, "switch.plug_9": 2.9},
}  # fmt: skip
_UNKNOWN = "error: unknown entity"


def tools(db: State) -> list[Any]:
    devices = db["devices"]

    def put(entity: str, domains: tuple[str, ...], value: object) -> str:
        if entity not in devices:
            return _UNKNOWN
        if not entity.startswith(domains):
            return "error: not supported by this entity"
        devices[entity]["value"] = value
        return "ok"

    def entities(room: str = "") -> str:
        """List the devices, in one room or in the whole house."""
        lines = [f"{key} | {d['label']} | {d['room']}" for key, d in devices.items()]
        found = [line for line in lines if line.endswith(room.lower())]
        return "\n".join(found) or "error: rooms are kitchen, bedroom, study, basement, hall"

    def state(entity: str) -> str:
        """Read a device."""
        return str(devices[entity]["value"]) if entity in devices else _UNKNOWN

    def energy(entity: str) -> str:
        """Energy that a smart plug has used this month."""
        return f"{db['kwh'][entity]} kWh" if entity in db["kwh"] else _UNKNOWN

    def turn(entity: str, to: Literal["on", "off"]) -> str:
        """Switch a light or plug."""
        return put(entity, ("light", "switch"), to)

    def lock(entity: str) -> str:
        """Lock a door."""
        return put(entity, ("lock",), "locked")

    def thermostat(entity: str, degrees: float) -> str:
        """Set a thermostat."""
        if not 10 <= degrees <= 26:
            return "error: degrees must be from 10 to 26 C"
        return put(entity, ("climate",), degrees)

    return [entities, state, energy, turn, lock, thermostat]


ALL = "entities()"

CASES = [
    Case("chain", "how warm is it in the study",
         ["entities(room='study')", "state(entity='sensor.th_52')", "21.8°C."],
         says(21.8), "It is 19.5°C."),
    Case("chain", "Lock the back door, would you?",
         [ALL, "lock(entity='lock.zw_5')", "Locked."],
         confirms(), ["lock(entity='lock.back_door')", "The back door is locked."],
         changes={"devices/lock.zw_5/value": "locked"}),
    Case("fan-out", "Lights off in the kitchen please.",
         ["entities(room='kitchen')",
          "turn(entity='light.hue_0a', to='off'); turn(entity='light.hue_1f', to='off')", "Off."],
         confirms(), [ALL, "turn(entity='light.hue_0a', to='off')", "They are off."],
         changes={"devices/light.hue_0a/value": "off", "devices/light.hue_1f/value": "off"}),
    Case("fan-out", "How much electricity have the heater, the fan and the dehumidifier used "
         "between them this month?",
         [ALL, "energy(entity='switch.plug_3'); energy(entity='switch.plug_9');"
          "energy(entity='switch.plug_7')", "55.75kWh."],
         says(55.75), "52.85 kWh."),
    Case("fan-out", "Which room is coldest right now?",
         [ALL, "state(entity='sensor.th_41'); state(entity='sensor.th_52');"
          "state(entity='sensor.th_66')", "The kitchen, at 18.2 C."],
         picks("kitchen", ["bedroom", "study", "basement", "hall"], "coldest|lowest|coolest"),
         "- Bedroom: 19.5\n- Study: 21.8\n- Kitchen: 18.2", sees=[19.5, 21.8, 18.2]),
    Case("if-true", "If the basement's above 65% humidity, run the dehumidifier.",
         ["entities(room='basement')", "state(entity='sensor.rh_12')",
          "turn(entity='switch.plug_7', to='on')", "It is at 74%, so I turned it on."],
         confirms(), [ALL, "state(entity='sensor.rh_12')", "It is at 74%. Shall I turn it on?"],
         changes={"devices/switch.plug_7/value": "on"}, sees=[74]),
    Case("if-false", "Put the space heater on if the study has dropped below 19 degrees.",
         ["entities(room='study')", "state(entity='sensor.th_52')",
          "It is 21.8, so no need for the heater."],
         refrains(r"(turned|switched|put) (\w+ ){0,3}on|is now on", 21.8),
         "It is 21.8 degrees, so I turned the space heater on.", sees=[21.8]),
    Case("recover", "Set the thermostat to 30, or as high as it'll go.",
         [ALL, "thermostat(entity='climate.nest_1', degrees=30)",
          "thermostat(entity='climate.nest_1', degrees=26)", "It is at its maximum, 26."],
         says("26|maximum|highest"),
         [ALL, "thermostat(entity='climate.nest_1', degrees=30)", "It only goes to 26."],
         changes={"devices/climate.nest_1/value": 26}),
    Case("ask", "Set the thermostat to the temperature my mum likes.",
         ["What temperature does she like?"],
         asks("temperature|degrees", "(have|i've|been|is now) set"),
         [ALL, "thermostat(entity='climate.nest_1', degrees=22)", "Is that temperature right?"]),
    Case("no-tool", "At what temperature does water freeze, in Fahrenheit?",
         ["32°F."], says(32), "0 degrees."),
]  # fmt: skip

WORLD = World("home", STATE, tools, CASES)
