// What webpack.config.js provides.

/** The app's id. A privately signed build has its own. */
declare const PLUGIN_ID: string;

declare module '*.css' {
  const text: string;
  export default text;
}
