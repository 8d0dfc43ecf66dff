"""Each departure in words. K is the number of lags, and P is DCLS's position for a delay."""

MEANINGS = {
    "deployed tie": "A delay exactly halfway between two steps has to be rounded one way. The "
    "definition rounds the delay to the even step. DCLS rounds the distance from its kernel's "
    "middle, so for some kernel lengths it picks the other step.",
    "near tie": "A DCLS position just beside a half becomes an exact tie when it is converted to a "
    "delay in float32, and could then round to the other step.",
    "dropped synapse": "With an even number of lags, DCLS allows a position one step outside its "
    "kernel. Once deployed, that synapse delivers nothing. The definition reads the nearest lag.",
    "delay out of range": "The definition treats a delay outside its range as the nearest end. "
    "DCLS leaves the Gaussian's centre outside, so the shares inside differ.",
    "far out of range": "Far outside the range, the Gaussian's tail is smaller than the constant "
    "that DCLS adds to its sum, so the synapse's weight fades away.",
    "normaliser epsilon": "DCLS adds 1e-7 to the sum that it divides the Gaussian by, so its "
    "shares add up to slightly less than 1. Float32's rounding hides that, and float64 shows it.",
    "deployed gain": "Once deployed, a synapse should pass its weight whole. The 1e-7 in DCLS's "
    "normaliser takes a rounding off it.",
    "second derivative": "The second derivative in the delay should be the Gaussian's own. "
    "Autograd through DCLS's formula gives NaN where the delay is a whole step.",
    "width gradient": "DCLS's width is 0.27 plus the absolute value of its parameter. At the "
    "narrowest width that has no slope, so the width cannot be learned back up.",
    "sigma below 0.27": "DCLS cannot express a width under 0.27. On such cases it is not run, and "
    "sparx is compared with the oracle alone.",
    "zero as an array": "A width of 0 means the deployed layer, also when it arrives as an array "
    "and not as a Python number. A layer that tests only for the number divides by 0.",
    "NaN delay": "A delay that is NaN should give NaN, so that a diverged training run shows. A "
    "layer may instead deliver nothing, or read some lag.",
    "float64 kernel": "In float64 the shares should be right to float64. They are not if a layer "
    "builds them in float32, or adds a constant to their sum.",
    "bfloat16 delay": "bfloat16 keeps 8 bits, too few for a fraction of a step. A layer that holds "
    "its delays in it moves them.",
    "NaN input": "Deployed, one NaN in the input should reach only the step that its synapse "
    "delivers it to. A convolution spreads it over every lag, since 0 times NaN is NaN.",
    "no steps": "An input with no time steps should give an output with none, and not an error.",
    "bool spikes": "Spikes given as booleans should count as 0 and 1, and not be an error.",
    "float64 weight": "In float64 a weight should arrive with all its digits. It does not if a "
    "layer rounds it to float32, or scales it by its normaliser.",
}
