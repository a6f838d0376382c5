import js from "@eslint/js";
import globals from "globals";

export default [
  // Clients have their own checks.
  { ignores: ["*", "!sidecar/"] },
  {
    files: ["sidecar/roundabout_sidecar/web/static/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      ...js.configs.recommended.rules,
      eqeqeq: ["error", "smart"],
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Workers' text must stay text.",
        })),
      ],
    },
  },
];
