// Defines <roundabout-ticker>, whether a page loads this as a plain script or as a module.
{
  const path = "./static/ticker/element.js";
  // A plain script from another origin cannot import by a relative path.
  const script = document.currentScript;
  import(script instanceof HTMLScriptElement ? new URL(path, script.src).href : path);
}
