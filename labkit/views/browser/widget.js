// What Jupyter, or a saved page, calls. canvas.py joins the files of this folder into one module.

const firstSettings = () => ({ speed: 4 });

// `kept` outlives a scene, and `signal` says when the scene is removed.
function showScene(el, scene, kept = firstSettings(), signal = new AbortController().signal) {
  el.replaceChildren();
  if (scene.kind === "layout") showLayout(el, scene, signal);
  if (scene.kind === "stepper") new Stepper(el, scene, kept, signal);
  if (scene.kind === "comparison") showComparison(el, scene, kept, signal);
}

async function render({ model, el }) {
  const feed = await model.widget_manager.get_model(model.get("feed").replace("IPY_MODEL_", ""));
  const kept = firstSettings();
  let shown;
  const show = () => {
    shown?.abort();
    shown = new AbortController();
    showScene(el, feed.get("scene"), kept, shown.signal);
  };
  show();
  feed.on("change:scene", show);
  return () => (feed.off("change:scene", show), shown.abort());
}

export default { render };
