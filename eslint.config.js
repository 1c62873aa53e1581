import js from "@eslint/js";
import globals from "globals";

// Names in a report come from the traced program, so nothing may turn text into markup.
const markupSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc", "write"];

export default [
    js.configs.recommended,
    {
        languageOptions: { globals: globals.browser },
        rules: {
            eqeqeq: "error",
            "max-lines-per-function": ["error", 60],
            "no-eval": "error",
            "no-implied-eval": "error",
            "no-new-func": "error",
            "no-restricted-properties": ["error", ...markupSinks.map((property) => ({ property }))],
            "no-shadow": "error",
            "no-var": "error",
            "prefer-const": "error",
        },
    },
];
