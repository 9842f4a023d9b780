import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/*", "!src/", "!src/**/", "!src/spotatlas/report/assets/js/*.js", "src/spotatlas/workflow/"] },
  js.configs.recommended,
  {
    languageOptions: { ecmaVersion: 2023, globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": ["error", { destructuring: "all" }],
      // Users' names must stay text.
      "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }))],
    },
  },
];
