// What Jupyter, or a saved page, calls. canvas.py joins the files of this folder into one module.

function render({ model, el }) {
  const kept = { speed: 4 };
  let shown = new AbortController();
  const show = () => {
    const scene = model.get("scene"), { signal } = (shown.abort(), (shown = new AbortController()));
    el.replaceChildren();
    if (scene.kind === "layout") showLayout(el, scene, signal);
    if (scene.kind === "stepper") new Stepper(el, scene, kept, signal);
    if (scene.kind === "comparison") showComparison(el, scene, kept, signal);
  };
  show();
  model.on("change:scene", show);
  return () => (model.off("change:scene", show), shown.abort());
}

export default { render };
