import js from "@eslint/js";

export default [
  js.configs.recommended,
  // The type checker knows a browser's names, and finds those that the console lacks.
  { files: ["**/console.js"], rules: { "no-undef": "off" } },
];
