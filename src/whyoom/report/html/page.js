// Brings the page to life. All that it says in words is there without this.

const page = document.documentElement;
page.classList.add("live");

function switchTheme() {
  const dark = page.dataset.theme ? page.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  page.dataset.theme = dark ? "light" : "dark";
}
document
  .querySelector("header")
  .append(button("\u25d0", switchTheme, { "aria-label": "Light or dark", title: "Light or dark" }));

function mount(selector, Chart) {
  return [...document.querySelectorAll(selector)].map(
    (root) => new Chart(root, JSON.parse(root.firstChild.textContent)),
  );
}
mount(".tree", TreeChart);
const courses = mount(".course", CourseChart);

// Runs that are compared are drawn to one scale.
if (document.querySelector(".differences")) {
  const top = Math.max(...courses.map((chart) => chart.leastTop));
  for (const chart of courses) chart.leastTop = top;
}
