// Pans and zooms the graph. A point (x, y) of the graph is at
// (x * scale + camera.x, y * scale + camera.y) in its pane.

const camera = {
  x: 0,
  y: 0,
  scale: 1,

  get pane() {
    return byId("graph").getBoundingClientRect();
  },

  moveTo(x, y, scale = this.scale, glides = false) {
    Object.assign(this, { x, y, scale });
    byId("world").classList.toggle("gliding", glides);
    byId("world").style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  },

  // The point (x, y) of the pane stays where it is.
  zoom(factor, x = this.pane.width / 2, y = this.pane.height / 2) {
    const scale = clamp(this.scale * factor, Math.min(0.02, this.scale), 3);
    const ratio = scale / this.scale;
    this.moveTo(x - (x - this.x) * ratio, y - (y - this.y) * ratio, scale);
  },

  // Shows all of a graph of this size, or its top if that takes under `least`.
  fit({ width, height }, least = 0) {
    const { pane } = this;
    const whole = Math.min((pane.width - 48) / width, (pane.height - 88) / height);
    const scale = clamp(whole, least, 1);
    const top = Math.max(48, (pane.height - height * scale) / 2);
    this.moveTo((pane.width - width * scale) / 2, top, scale);
  },

  // Moves only if the place is out of sight or too small to read.
  show({ left, top, width, height }) {
    const { pane } = this;
    const scale = this.scale < 0.5 && height <= BOX_HEIGHT ? 0.9 : this.scale;
    const along = (now, start, size, room) => {
      const seen = Math.min(size * scale, room - 96);
      const at = start * scale + now;
      const fits = scale === this.scale && at >= 8 && at + seen <= room - 8;
      return fits ? now : (room - seen) / 2 - start * scale;
    };
    const x = along(this.x, left, width, pane.width);
    this.moveTo(x, along(this.y, top, height, pane.height), scale, true);
  },
};

// In pixels, whichever unit the browser reports.
const wheelDistance = (event, delta) => delta * (event.deltaMode ? 32 : 1);

addDrag(byId("graph"), (dx, dy) => camera.moveTo(camera.x + dx, camera.y + dy));
byId("graph").addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const [dx, dy] = [wheelDistance(event, event.deltaX), wheelDistance(event, event.deltaY)];
    if (!event.ctrlKey && !event.metaKey) return camera.moveTo(camera.x - dx, camera.y - dy);
    const { left, top } = camera.pane;
    camera.zoom(Math.exp(-clamp(dy, -25, 25) / 100), event.clientX - left, event.clientY - top);
  },
  { passive: false },
);
