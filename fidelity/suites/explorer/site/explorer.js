// Draws the explorer. The page puts this in one module with delays.mjs, so it opens from disk.

const element = (id) => document.getElementById(id);
const [stage, slider, button] = ["stage", "sigma", "learn"].map(element);
const MARGIN = 26;
const FLOOR = 420;
const UPDATES_A_SECOND = 40;
const SLACK = 6; // pixels that a finger may wander sideways while it scrolls
const OPENING = { delays: START, sigma: 2, update: 0 };
const baseline = (i) => 76 + 86 * i;
const pitch = () => (stage.getBoundingClientRect().width - 2 * MARGIN) / (STEPS - 1);
const x = (step) => MARGIN + step * pitch();
const y = (membrane) => FLOOR - membrane * 64;
let state = OPENING;
let updates = null; // the run that is under way, or paused
let frame = null;

function add(tag, attributes) {
  const added = document.createElementNS(stage.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) added.setAttribute(name, value);
  return stage.appendChild(added);
}

const picture = add("g", {});
const handles = FIRE_AT.map((_, i) => {
  const handle = add("circle", {
    class: "handle", r: 12, cy: baseline(i) + 14, tabindex: 0, role: "slider",
    "aria-label": `Delay of input ${i + 1}`, "aria-valuemin": 0, "aria-valuemax": MAX_DELAY,
  });
  const move = (delay) => pause({ delays: state.delays.with(i, clamp(delay)) });
  let grip = null;
  handle.onpointerdown = (event) => {
    grip = { x: event.clientX, y: event.clientY, delay: state.delays[i], moving: event.pointerType === "mouse" };
    handle.setPointerCapture(event.pointerId);
  };
  handle.onpointermove = (event) => {
    if (!grip) return;
    const across = event.clientX - grip.x;
    grip.moving ||= Math.abs(across) > Math.max(SLACK, Math.abs(event.clientY - grip.y));
    if (grip.moving) move(grip.delay + across / pitch());
  };
  handle.onpointercancel = () => {
    if (grip?.moving) move(grip.delay); // the browser took it for a scroll after all
    grip = null;
  };
  handle.onpointerup = () => (grip = null);
  handle.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -99, End: 99 }[event.key];
    if (!by) return;
    event.preventDefault();
    move(state.delays[i] + by * (event.shiftKey ? 0.1 : 1));
  };
  return handle;
});

const label = (text, at, height, anchor = "middle") => `<text x="${at}" y="${height}" text-anchor="${anchor}">${text}</text>`;
const short = (delay) => Number(delay.toFixed(1));

function lane(fired, i) {
  const [base, delay, rounded] = [baseline(i), state.delays[i], roundHalfEven(state.delays[i])];
  const bars = kernel(delay, state.sigma).map((share, lag) => `M${x(fired + lag)} ${base}v${-36 * Math.sqrt(share)}`);
  handles[i].setAttribute("cx", x(fired + delay));
  handles[i].setAttribute("aria-valuenow", delay.toFixed(1));
  handles[i].setAttribute("aria-valuetext", `${short(delay)} steps, arriving at step ${fired + rounded}`);
  return `<path class="grid" d="M${x(0)} ${base}H${x(STEPS - 1)}"/>
    <path class="cue" d="M${x(fired)} ${base + 14}H${x(fired + delay)}"/>
    <path class="limit" d="M${x(fired + MAX_DELAY)} ${base + 4}v20"/>
    ${label("limit", x(fired + MAX_DELAY) + 14, base + 18, "start")}
    <path class="bars" stroke-width="${0.7 * pitch()}" d="${bars.join("")}"/>
    <path class="rounded" d="M${x(fired + rounded)} ${base}l-5 -9h10z"/>
    <path class="spike" d="M${x(fired)} ${base + 14}v-44"/>
    ${label(`Input ${i + 1} fires at ${fired}. Delay ${short(delay)}, rounded ${rounded}`, 0, base - 42, "start")}`;
}

function neuron(training, deployed) {
  const line = (kind, values) => `<polyline class="line ${kind}" points="${values.map((v, t) => `${x(t)},${y(v)}`).join(" ")}"/>`;
  const goal = WEIGHT * FIRE_AT.length;
  const levels = [0, 1, goal].map((v) => `<path class="grid" d="M${x(0)} ${y(v)}H${x(STEPS - 1)}"/>${label(short(v), x(0) - 4, y(v) + 4, "end")}`);
  const ticks = [0, 10, 20, 30, 40, 50, 60, 70].map((t) => label(t, x(t), FLOOR + 16));
  return `${levels.join("")}${ticks.join("")}${label("time, in steps", x(40), FLOOR + 34)}
    ${label("The neuron: training in blue, deployed dashed", 0, y(goal) - 12, "start")}
    ${label("goal", x(STEPS - 1), y(goal) + 13, "end")}
    <path class="cue" d="M${x(READ_AT)} 16V${FLOOR}"/>${label("read at step 50", x(READ_AT), 12)}
    ${line("s0", training)}${line("s1", deployed)}
    <circle class="rounded" r="5" cx="${x(READ_AT)}" cy="${y(deployed[READ_AT])}"/>
    <circle class="dot" r="5" cx="${x(READ_AT)}" cy="${y(training[READ_AT])}"/>`;
}

function draw() {
  const { delays, sigma, update } = state;
  const [training, deployed] = [trace(delays, sigma), trace(delays, 0)];
  picture.innerHTML = FIRE_AT.map(lane).join("") + neuron(training, deployed);
  const onTime = delays.filter((delay, i) => FIRE_AT[i] + roundHalfEven(delay) === READ_AT).length;
  const done = onTime === delays.length;
  const texts = {
    width: sigma ? sigma.toFixed(2) : "0 (deployed)",
    reading: training[READ_AT].toFixed(3),
    deployed: deployed[READ_AT].toFixed(3),
    status: done ? "✓ Lined up: all three arrive at step 50" : `${onTime} of 3 arrive at step 50`,
    delays: delays.map(short).join(", "),
    rounded: delays.map(roundHalfEven).join(", "),
    updates: `${update} of ${UPDATES}`,
  };
  for (const [id, text] of Object.entries(texts)) if (element(id).value !== text) element(id).value = text;
  element("status").classList.toggle("done", done);
  slider.value = sigma;
  button.textContent = frame ? "Pause" : updates ? "Resume" : "Learn";
}

function pause(change = {}) {
  cancelAnimationFrame(frame);
  frame = null;
  state = { ...state, ...change };
  draw();
}

function update() {
  updates ??= learn(state.delays);
  state = updates.next(state.delays).value;
  if (!state.sigma) updates = null;
}

function play() {
  let last = performance.now();
  let due = 1;
  const advance = () => {
    const now = performance.now();
    due += (Math.min(now - last, 500) * UPDATES_A_SECOND) / 1000; // a hidden tab gets no frames
    last = now;
    for (; due >= 1; due--) {
      update();
      if (!updates) return pause();
    }
    frame = requestAnimationFrame(advance);
    draw();
  };
  advance();
}

button.onclick = () => {
  if (frame) return pause();
  if (!matchMedia("(prefers-reduced-motion)").matches) return play();
  do update();
  while (updates);
  pause();
};
element("step").onclick = () => {
  update();
  pause();
};
slider.oninput = () => {
  updates = null;
  pause({ sigma: Number(slider.value), update: 0 });
};
element("reset").onclick = () => {
  updates = null;
  pause(OPENING);
};
addEventListener("resize", draw);
addEventListener("pageshow", draw); // after Back, a browser may have restored the slider alone
draw();
