// Returns each piece of text on the page whose contrast is below WCAG's 4.5 to 1. Disabled controls are exempt.

const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

function luminance(layers) {
  for (const colour of layers) {
    pixel.fillStyle = colour;
    pixel.fillRect(0, 0, 1, 1);
  }
  const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = [...pixel.getImageData(0, 0, 1, 1).data].map((byte) => linear(byte / 255));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

const backdrop = (element) =>
  element ? [...backdrop(element.parentElement), getComputedStyle(element).backgroundColor] : [];

const hasText = (element) => [...element.childNodes].some((node) => node instanceof Text && node.data.trim());

const faint = [];
for (const theme of ["light", "dark"]) {
  document.documentElement.dataset.theme = theme;
  for (const element of document.querySelectorAll("body :not(:disabled)")) {
    if (!hasText(element) || !element.checkVisibility()) continue;
    const pair = [luminance(backdrop(element)), luminance([getComputedStyle(element).color])];
    const ratio = (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
    if (ratio < 4.5) faint.push(`${theme}: ${element.textContent} has ${ratio.toFixed(2)}`);
  }
}
return faint;
