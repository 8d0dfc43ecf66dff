// Draws the explorer. The page puts this in one module with delays.mjs, so it opens from disk.

const [stage, slider, button] = ["stage", "sigma", "learn"].map((id) => document.getElementById(id));
const MARGIN = 24;
const FLOOR = 400;
const baseline = (i) => 68 + 82 * i;
const pitch = () => (stage.clientWidth - 2 * MARGIN) / (STEPS - 1);
const x = (step) => MARGIN + step * pitch();
let state = { delays: START, sigma: 2 };
let frame = null;

function add(tag, attributes) {
  const element = document.createElementNS(stage.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return stage.appendChild(element);
}

const picture = add("g", {});
const handles = FIRE_AT.map((fired, i) => {
  const handle = add("circle", {
    class: "handle", r: 11, cy: baseline(i) + 12, tabindex: 0, role: "slider",
    "aria-label": `Delay of input ${i + 1}`, "aria-valuemin": 0, "aria-valuemax": MAX_DELAY,
  });
  const move = (delay) => take({ delays: state.delays.with(i, clamp(delay)) });
  handle.onpointerdown = (event) => handle.setPointerCapture(event.pointerId);
  handle.onpointermove = (event) => {
    if (!handle.hasPointerCapture(event.pointerId)) return;
    move((event.clientX - stage.getBoundingClientRect().left - MARGIN) / pitch() - fired);
  };
  handle.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -99, End: 99 }[event.key];
    if (!by) return;
    event.preventDefault();
    move(state.delays[i] + by * (event.shiftKey ? 0.1 : 1));
  };
  return handle;
});

function draw() {
  const { delays, sigma } = state;
  const membrane = trace(delays, sigma);
  const y = (v) => FLOOR - v * 68;
  const lanes = FIRE_AT.map((fired, i) => {
    const base = baseline(i);
    const bars = kernel(delays[i], sigma).map((share, lag) => `M${x(fired + lag)} ${base}v${-46 * Math.sqrt(share)}`);
    handles[i].setAttribute("cx", x(fired + delays[i]));
    handles[i].setAttribute("aria-valuenow", delays[i].toFixed(1));
    return `<path class="grid" d="M${x(0)} ${base}H${x(STEPS - 1)}"/>
      <path class="cue" d="M${x(fired)} ${base + 12}H${x(fired + delays[i])}"/>
      <path class="bars" stroke-width="${0.7 * pitch()}" d="${bars.join("")}"/>
      <path class="spike" d="M${x(fired)} ${base + 12}v-52"/>
      <text x="${x(STEPS - 1)}" y="${base - 34}" text-anchor="end">input ${i + 1}, at ${fired}</text>`;
  });
  const ticks = [0, 10, 20, 30, 40, 50, 60, 70].map((t) => `<text x="${x(t)}" y="${FLOOR + 18}" text-anchor="middle">${t}</text>`);
  picture.innerHTML = `${lanes.join("")}${ticks.join("")}
    <path class="cue" d="M${x(READ_AT)} 16V${FLOOR}"/><path class="grid" d="M${x(0)} ${FLOOR}H${x(STEPS - 1)}"/>
    <text x="${x(READ_AT)}" y="12" text-anchor="middle">read here</text>
    <text x="${x(STEPS - 1)}" y="${FLOOR - 100}" text-anchor="end">membrane</text>
    <polyline class="line s0" points="${membrane.map((v, t) => `${x(t)},${y(v)}`).join(" ")}"/>
    <circle class="dot" r="6" cx="${x(READ_AT)}" cy="${y(membrane[READ_AT])}"/>`;
  slider.value = sigma;
  document.getElementById("width").value = sigma ? sigma.toFixed(2) : "0 (deployed)";
  document.getElementById("reading").value = membrane[READ_AT].toFixed(3);
  document.getElementById("delays").value = delays.map((delay) => Number(delay.toFixed(1))).join(", ");
  button.textContent = frame ? "Stop" : "Learn";
}

/** The user takes over, which stops any learning. */
function take(change) {
  cancelAnimationFrame(frame);
  frame = null;
  state = { ...state, ...change };
  draw();
}

button.onclick = () => {
  if (frame) return take({});
  const updates = learn(state.delays);
  if (matchMedia("(prefers-reduced-motion)").matches) return take([...updates].pop());
  const advance = () => {
    state = updates.next().value;
    frame = state.sigma ? requestAnimationFrame(advance) : null;
    draw();
  };
  advance();
};
slider.oninput = () => take({ sigma: Number(slider.value) });
document.getElementById("reset").onclick = () => take({ delays: START, sigma: 2 });
addEventListener("resize", draw);
draw();
