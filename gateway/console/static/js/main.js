// Opens the console if this tab may, and asks for the key if not.

import { forgetKey, session, signIn } from "./api.js";
import { showFrame } from "./frame.js";
import { showSignIn } from "./signin.js";
import { applyTheme } from "./theme.js";

function enter(overview) {
  showFrame(overview, signOut);
}

function signOut() {
  forgetKey();
  location.reload(); // which also ends a running answer, and drops all that was shown
}

session.addEventListener("expired", () => {
  forgetKey();
  window.onhashchange = null;
  showSignIn(enter, "The gateway no longer takes that key. Enter a current admin key.");
});

applyTheme();
signIn().then(enter, (error) => showSignIn(enter, error.code !== "unauthorized" && error.message));
