// Pans and zooms by moving the picture's viewBox, whose units are the slide's level-0 pixels.
const element = (id) => document.getElementById(id);
const view = element("view");
const current = () => view.getAttribute("viewBox").split(" ").map(Number);
const whole = current();
const NARROWEST = 40;

function show(box) {
  view.setAttribute("viewBox", box.join(" "));
  const umPerPixel = view.dataset.mpp / view.getScreenCTM().a;
  const longest = 160 * umPerPixel;
  const decade = 10 ** Math.floor(Math.log10(longest));
  const um = decade * [5, 2, 1].find((each) => each * decade <= longest);
  element("bar").style.width = `${um / umPerPixel}px`;
  element("length").textContent = um >= 1000 ? `${um / 1000} mm` : `${+um.toPrecision(1)} µm`;
}

function zoom(factor, about) {
  const [x, y, width, height] = current();
  const side = Math.max(width, height);
  const widest = 2 * Math.max(whole[2], whole[3]);
  const scale = Math.min(Math.max(side / factor, NARROWEST), widest) / side;
  const centre = about ?? { x: x + width / 2, y: y + height / 2 };
  const left = centre.x - (centre.x - x) * scale;
  const top = centre.y - (centre.y - y) * scale;
  show([left, top, width * scale, height * scale]);
}

const onSlide = (event) =>
  new DOMPoint(event.clientX, event.clientY).matrixTransform(view.getScreenCTM().inverse());

let grabbed = null;
view.onpointerdown = (event) => {
  grabbed = onSlide(event);
  view.setPointerCapture(event.pointerId);
};
view.onpointermove = (event) => {
  if (!grabbed) return;
  const [x, y, width, height] = current();
  const now = onSlide(event);
  show([x + grabbed.x - now.x, y + grabbed.y - now.y, width, height]);
};
view.onlostpointercapture = () => (grabbed = null);
view.onwheel = (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / 400), onSlide(event));
};
view.ondblclick = (event) => zoom(2, onSlide(event));
element("in").onclick = () => zoom(2);
element("out").onclick = () => zoom(0.5);
element("whole").onclick = () => show(whole);
window.onresize = () => show(current());

element("fade").oninput = (event) => (element("overlay").style.opacity = event.target.value);
element("show-outlines")?.addEventListener("change", (event) => {
  element("outlines").style.display = event.target.checked ? "" : "none";
});
for (const choice of document.getElementsByName("layer")) {
  choice.onchange = () => {
    for (const kind of [".layer", ".legend"]) {
      document.querySelectorAll(kind).forEach((each, number) => {
        each.classList.toggle("shown", number === Number(choice.value));
      });
    }
  };
}

for (const tile of document.querySelectorAll("[data-box]")) {
  const [x, y, side] = tile.dataset.box.split(" ").map(Number);
  const place = (shape) => {
    for (const [name, value] of Object.entries({ x, y, width: side, height: side })) {
      shape.setAttribute(name, value);
    }
  };
  const closeup = document.createElementNS(view.namespaceURI, "image");
  closeup.setAttribute("href", tile.firstElementChild.src);
  place(closeup);
  element("closeups").append(closeup);
  tile.onclick = () => {
    place(element("marker"));
    show([x - side, y - side, 3 * side, 3 * side]);
    element("overlay").style.opacity = element("fade").value = 0;
  };
}
show(whole);
