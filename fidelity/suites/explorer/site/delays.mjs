// The arithmetic of examples/line_them_up.py. The `explorer` suite checks it against sparx.

export const FIRE_AT = [5, 18, 30];
export const START = [4, 16, 22];
export const STEPS = 80;
export const READ_AT = 50;
export const MAX_DELAY = 45;
export const WEIGHT = 0.6;
const KEPT = Math.exp(-1 / 4);
export const UPDATES = 260;

const sum = (values) => values.reduce((a, b) => a + b, 0);
export const clamp = (delay) => Math.min(Math.max(delay, 0), MAX_DELAY);

export function roundHalfEven(value) {
  const up = Math.round(value);
  return up - value === 0.5 && up % 2 ? up - 1 : up;
}

/** The share of a synapse's weight at each lag. Sigma 0 is the deployed layer. */
export function kernel(delay, sigma) {
  const nearest = roundHalfEven(clamp(delay));
  const fraction = clamp(delay) - nearest;
  const density = Array.from({ length: MAX_DELAY + 1 }, (_, lag) => {
    const offset = lag - nearest;
    return sigma ? Math.exp((offset * (fraction - offset / 2)) / (sigma * sigma)) : Number(!offset);
  });
  const total = sum(density);
  return density.map((value) => value / total);
}

/** The integrator's membrane at every step. */
export function trace(delays, sigma) {
  const kernels = delays.map((delay) => kernel(delay, sigma));
  let v = 0;
  return Array.from({ length: STEPS }, (_, t) => {
    v = KEPT * v + sum(kernels.map((shares, i) => WEIGHT * (shares[t - FIRE_AT[i]] ?? 0)));
    return v;
  });
}

/** The derivative of the reading in each delay. */
export function gradient(delays, sigma) {
  return delays.map((delay, i) => {
    if (!sigma) return 0;
    const shares = kernel(delay, sigma);
    const nearest = roundHalfEven(clamp(delay));
    const mean = sum(shares.map((share, lag) => share * (lag - nearest)));
    const terms = shares.map((share, lag) => {
      const wait = READ_AT - FIRE_AT[i] - lag;
      return wait < 0 ? 0 : share * (lag - nearest - mean) * KEPT ** wait;
    });
    return (WEIGHT * sum(terms)) / (sigma * sigma);
  });
}

/**
 * Adam at 0.6 climbs the reading while sigma falls from 8 to 0.5. The last state is deployed.
 * `next(delays)` goes on from other delays.
 */
export function* learn(start) {
  let delays = start;
  const first = start.map(() => 0);
  const second = start.map(() => 0);
  for (let n = 1; n <= UPDATES; n++) {
    const sigma = 8 * (0.5 / 8) ** ((n - 1) / (UPDATES - 1));
    delays = gradient(delays, sigma).map((slope, i) => {
      first[i] = 0.9 * first[i] + 0.1 * slope;
      second[i] = 0.999 * second[i] + 0.001 * slope * slope;
      const size = Math.sqrt(second[i] / (1 - 0.999 ** n)) + 1e-8;
      return clamp(delays[i] + (0.6 * first[i]) / (1 - 0.9 ** n) / size);
    });
    delays = (yield { delays, sigma, update: n }) ?? delays;
  }
  yield { delays: delays.map(roundHalfEven), sigma: 0, update: UPDATES };
}
